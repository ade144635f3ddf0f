// Measures the workload named by the first argument, and sends the measurements to the parent process.
import assert from "node:assert/strict";
import { sendMessage } from "execa";
import { measureCase } from "../harness/measure.ts";
import { createWorkloadCase } from "./case.ts";
import { WORKLOADS } from "./workloads.ts";

const workload = WORKLOADS.find(({ name }) => name === process.argv[2]);
assert(workload, `No workload is named ${process.argv[2]}.`);
await sendMessage(await measureCase(await createWorkloadCase(workload)));
