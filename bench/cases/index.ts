import type { AnyCase } from "../harness/measure.ts";
import { cli, cliStart, manyThreads } from "./agent-cli.ts";
import { agents, everyday } from "./agents.ts";
import { batch } from "./batch.ts";
import { nodes, redis, redisFairness, redisWorkloads } from "./cluster.ts";
import { allocation, arithmetic, arrayMethods } from "./cpu-bound.ts";
import { cpuTime } from "./cpu-time.ts";
import { largeFetch, smallFetch } from "./fetch.ts";
import { largeCall, longOutput } from "./large-payloads.ts";
import { mcp, mcpFleet } from "./mcp.ts";
import { largeModule, preparation, smallModule } from "./modules.ts";
import { realWorkRotation } from "./real-work-rotation.ts";
import { fairness, http, service } from "./service.ts";
import {
  asyncReads,
  builtins,
  check,
  exiting,
  serial,
  settingGlobal,
  small,
  throwing,
  workspaceFiles,
} from "./small.ts";
import { fallback, fallbackWork, oneOff } from "./spawned.ts";
import { tools } from "./tools.ts";
import { dedicated, firstRuns, rotation } from "./workspaces.ts";

export const BENCHMARK_CASES: AnyCase[] = [
  small,
  serial,
  everyday,
  agents,
  builtins,
  workspaceFiles,
  throwing,
  exiting,
  settingGlobal,
  asyncReads,
  rotation,
  realWorkRotation,
  firstRuns,
  dedicated,
  oneOff,
  fallback,
  fallbackWork,
  longOutput,
  largeCall,
  arithmetic,
  arrayMethods,
  allocation,
  cpuTime,
  smallModule,
  largeModule,
  preparation,
  check,
  tools,
  smallFetch,
  largeFetch,
  cli,
  cliStart,
  manyThreads,
  mcp,
  mcpFleet,
  batch,
  service,
  http,
  fairness,
  redis,
  redisFairness,
  ...redisWorkloads,
  nodes,
];
