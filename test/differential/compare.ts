import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import type { Output } from "../../bench/harness/types.ts";
import { denoReference } from "../../bench/implementations/deno-run.ts";
import { createTempDirectory, type Files, writeFiles } from "../../bench/support/temp-directory.ts";
import { Pedelec, type PedelecWorkspace } from "../../src/index.ts";
import type { Case } from "./case.ts";

type CheckpointMode = "verify" | "off";

/** More than the runs after which a fork server builds its warm checkpoint, or one for a script. */
const WARM_UP_RUN_COUNT = 12;
/** Every case at a multiple of this index also runs on a new client, whose only checkpoint is the base one. */
const NEW_CLIENT_INTERVAL = 8;

/**
 * Declares a test for each case. Its scripts must give the stdout, stderr and exit code of a fresh `deno run -`, both
 * on one restored process and with a process for each run.
 */
export function describeCases(title: string, groups: Record<string, Case[]>): void {
  describe(title, () => {
    const clients = new AsyncDisposableStack();
    let restoringClient: Pedelec;
    let spawningClient: Pedelec;

    beforeAll(async () => {
      restoringClient = await openClient(clients, "verify", WARM_UP_RUN_COUNT);
      spawningClient = await openClient(clients, "off", 1);
    });
    afterAll(() => clients.disposeAsync());

    describe.each(Object.entries(groups))("%s", (_group, cases) => {
      for (const [index, { name, files = {}, runs, stderrPattern, endsProcess }] of cases.entries()) {
        test(name, async () => {
          await using stack = new AsyncDisposableStack();
          // Every side uses the same path, since scripts print it. A case may put files in its parent.
          const directory = join(stack.use(createTempDirectory({ "workspace/.keep": "" })).path, "workspace");
          const reference = stack.use(await denoReference.open(directory));
          resetDirectory(directory, files);
          const expected = (await runInOrder(runs, reference.run)).map((output) =>
            stderrPattern && output.stderr ? { ...output, stderr: expect.stringMatching(stderrPattern) } : output,
          );

          const restoringClients = [restoringClient];
          if (index % NEW_CLIENT_INTERVAL === 0) restoringClients.push(await openClient(stack, "verify", 1));
          for (const client of restoringClients) {
            resetDirectory(directory, files);
            const workspace = await client.openWorkspace(directory);
            const initialState = await getWorkerState(client, workspace);
            expect(await runInWorkspace(workspace, runs), "on a restored process").toEqual(expected);
            // A case must not pass because the process that it changed was replaced.
            if (!endsProcess) expect(await getWorkerState(client, workspace)).toEqual(initialState);
          }

          resetDirectory(directory, files);
          const workspace = await spawningClient.openWorkspace(directory);
          expect(await runInWorkspace(workspace, runs), "with a process for each run").toEqual(expected);
        });
      }
    });
  });
}

async function getWorkerState(client: Pedelec, workspace: PedelecWorkspace): Promise<object> {
  const { stdout: pid } = await workspace.run("console.log(Deno.pid)");
  const { started, retired } = (await client.stats()).workers;
  // The idle workers of earlier cases may be retired at any time.
  return { pid, started, retired: { ...retired, evicted: undefined, idle: undefined } };
}

/** A client reads `PEDELEC_CHECKPOINT` at its first run. */
async function openClient(stack: AsyncDisposableStack, mode: CheckpointMode, runCount: number): Promise<Pedelec> {
  const home = stack.use(createTempDirectory()).path;
  const directory = stack.use(createTempDirectory()).path;
  const client = stack.adopt(new Pedelec({ home, maxConcurrentRuns: 1 }), (opened) => opened.close({ drainMs: 0 }));
  vi.stubEnv("PEDELEC_CHECKPOINT", mode);
  const scripts = Array.from({ length: runCount }, (_, index) => `${index};`);
  await runInWorkspace(await client.openWorkspace(directory), scripts);
  vi.unstubAllEnvs();
  return client;
}

function resetDirectory(directory: string, files: Files): void {
  for (const name of readdirSync(directory)) rmSync(join(directory, name), { recursive: true });
  writeFiles(directory, files);
}

function runInWorkspace(workspace: PedelecWorkspace, scripts: string[]): Promise<Output[]> {
  return runInOrder(scripts, (script) => workspace.run(script, { timeoutMs: 20_000 }));
}

async function runInOrder(scripts: string[], run: (script: string) => Promise<Output>): Promise<Output[]> {
  const outputs: Output[] = [];
  for (const script of scripts) {
    const { stdout, stderr, exitCode } = await run(script);
    outputs.push({ stdout, stderr, exitCode });
  }
  return outputs;
}
