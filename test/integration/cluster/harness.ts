import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished } from "vitest";
import type { RedisTarget } from "../../../src/core/redis-options.ts";
import { createEmbeddedService } from "../../../src/service/embedded/service.ts";
import { createWaitScript } from "../../stress/rendezvous.ts";
import { createTempDirectory } from "../../support/directories.ts";

/** For the member whose timeout or lease must expire in a test. The others keep the default, which tolerates load. */
export const SHORT_HEARTBEAT_MS = 250;

export const getDistUrl = (path: string) => JSON.stringify(new URL(`../../../dist/${path}`, import.meta.url));

/** The Service behind `new Pedelec({ redis })`, with a configurable heartbeat. */
export function createTestService(redis: RedisTarget, { heartbeatMs = undefined, ...options } = {}) {
  const service = createEmbeddedService({ redis, home: createTempDirectory(), ...options }, heartbeatMs);
  onTestFinished(() => service.close({ drainMs: 0 }));
  return {
    service,
    /** Resolves to what the script printed, or to the code of the error. */
    run: (workspace: string, script: string, options = {}, hooks = {}): Promise<string> =>
      service.run({ workspace, script, options }, hooks).then(
        ({ stdout }) => stdout.trim(),
        ({ code }) => code,
      ),
    waitForStats: (counts: object) => expect.poll(() => service.stats({})).toMatchObject(counts),
  };
}

export function startProgram(input: string) {
  const program = execa(process.execPath, ["--input-type=module"], {
    input,
    reject: false,
    forceKillAfterDelay: false,
  });
  onTestFinished(async () => {
    program.kill("SIGKILL");
    await program;
  });
  return program;
}

/** A node in a process of its own, once it has joined. SIGTERM drains it. */
export async function startNode(redis: string, options = {}) {
  const settings = {
    redis,
    home: createTempDirectory(),
    workspaceRoots: [tmpdir()],
    heartbeatMs: SHORT_HEARTBEAT_MS,
    ...options,
  };
  const program = startProgram(`
    import { createNode } from ${getDistUrl("service/embedded/node.js")};
    const node = createNode(${JSON.stringify(settings)});
    process.on("SIGTERM", () => node.close(30_000));
    await node.waitUntilJoined();
    console.log("joined");`);
  await once(program.stdout, "data");
  return { program };
}

/** A script that logs `name` and prints it, after `flagName` has appeared if there is one. */
export const createLogScript = (name: string | number, flagName?: string, log = "log") =>
  `Deno.writeTextFileSync("${log}", "${name}\\n", { append: true }); ${flagName ? createWaitScript(flagName) : ""} console.log("${name}");`;

export function readLog(directory: string): string[] {
  const file = join(directory, "log");
  return existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
}

export const waitForLog = (directory: string, count: number) =>
  expect.poll(() => readLog(directory).length).toBeGreaterThanOrEqual(count);

export const createArray = <Item>(length: number, create: (index: number) => Item): Item[] =>
  Array.from({ length }, (_, index) => create(index));

export const createFlagFile = (directory: string, flagName = "go") => writeFileSync(join(directory, flagName), "");
