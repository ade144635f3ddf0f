/** The memory of each warm Workspace. Requires Linux. */
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { defineRuntimeModule, Pedelec, type RuntimeModule } from "pedelec-runtime";
import { readText } from "../../src/core/cgroups.ts";
import { type Column, printCells, printHeader } from "../harness/report.ts";
import { listDescendants, readPssMb } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

interface MemoryCase {
  name: string;
  /** It must return twice its input. */
  script: string;
  runtimeModules?: RuntimeModule[];
  reuse?: boolean;
}

const WORKSPACE_COUNT = 200;
/** Enough calls for each Workspace to get a checkpoint of its script. */
const ROUND_COUNT = 16;
const ZOD_CASE: MemoryCase = {
  name: "zod",
  script: 'import { z } from "zod"; const schema = z.number(); export default (value) => 2 * schema.parse(value);',
  runtimeModules: [defineRuntimeModule({ name: "zod", entry: "zod" })],
};
const CASES: MemoryCase[] = [
  { name: "no module", script: "export default (value) => 2 * value" },
  ZOD_CASE,
  { ...ZOD_CASE, name: "zod, reuse", reuse: true },
];
const COLUMNS: Column[] = [
  { title: "Script", width: 10 },
  { title: "Workers", width: 7, isNumeric: true },
  { title: "MiB with 1", width: 10, isNumeric: true },
  { title: `MiB with ${WORKSPACE_COUNT}`, width: 12, isNumeric: true },
  { title: "MiB for each further Workspace", width: 30, isNumeric: true },
];

export async function measureMemory(): Promise<void> {
  printHeader(COLUMNS);
  for (const { name, script, runtimeModules, reuse } of CASES) {
    using directory = createTempDirectory();
    await using pedelec = new Pedelec({ home: join(directory.path, "home") });
    const warmWorkspaces = async (workspaceCount: number): Promise<number> => {
      const paths = Array.from({ length: workspaceCount }, (_, index) => join(directory.path, `${index}`));
      for (const path of paths) mkdirSync(path, { recursive: true });
      const workspaces = await Promise.all(paths.map((path) => pedelec.openWorkspace(path)));
      // In turn, so that no worker is idle for long enough to expire.
      for (let round = 0; round < ROUND_COUNT; round++) {
        const calls = workspaces.map((workspace) => workspace.call(script, round, { runtimeModules, reuse }));
        for (const value of await Promise.all(calls)) assert.equal(value, 2 * round);
      }
      return readDescendantsMb();
    };
    const firstMb = await warmWorkspaces(1);
    const totalMb = await warmWorkspaces(WORKSPACE_COUNT);
    const { workers } = await pedelec.stats();
    assert.ok(workers.total >= WORKSPACE_COUNT, `Some Workspaces have no worker: ${JSON.stringify(workers)}`);
    const marginalMb = (totalMb - firstMb) / (WORKSPACE_COUNT - 1);
    printCells([name, `${workers.total}`, firstMb.toFixed(0), totalMb.toFixed(0), marginalMb.toFixed(1)], COLUMNS);
  }
}

/** The proportional set size and the page tables of workers and fork servers. */
function readDescendantsMb(): number {
  return listDescendants(process.pid).reduce((sum, { pid }) => sum + readPssMb(pid) + readPageTablesMb(pid), 0);
}

function readPageTablesMb(pid: number): number {
  return Number(/^VmPTE:\s+(\d+)/m.exec(readText(`/proc/${pid}/status`))?.[1] ?? 0) / 1024;
}
