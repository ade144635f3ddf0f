import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { defineRuntimeModule, defineTool, type RunInfo, type SubmitOptions } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

export const UNTIL_ENDED = { waitMs: 120_000 };
export const ENDLESS_SCRIPT = `console.log("started"); Deno.writeTextFileSync("started", ""); setInterval(() => {}, 1000);`;

export function describeStoredRunSuite(createClient: ClientFactory): void {
  describe("submitted runs", () => {
    test("a result has the output and the value, and its record has the times", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const entry = join(
        createTempDirectory({ "size.ts": "export default (text: string) => text.length;" }),
        "size.ts",
      );
      const script = `import getSize from "size"; export default (text) => (console.log("called"), { size: getSize(text) });`;
      const { runId } = await workspace.submit(script, {
        input: "é".repeat(100_000),
        labels: { tenant: "acme" },
        runtimeModules: [defineRuntimeModule({ name: "size", entry })],
      });
      const { result, ...record } = await pedelec.getRun(runId, UNTIL_ENDED);
      expect(result).toMatchObject({ runId, exitCode: 0, stdout: "called\n", value: { size: 100_000 } });
      expect(record).toEqual({
        runId,
        kind: "direct",
        workspace: workspace.path,
        labels: { tenant: "acme" },
        state: "completed",
        detached: true,
        exitCode: 0,
        queuedAt: expect.any(String),
        startedAt: expect.any(String),
        endedAt: expect.any(String),
        queuedMs: result.queuedMs,
        durationMs: result.durationMs,
        cpuTimeMs: result.cpuTimeMs,
        peakMemoryMb: result.peakMemoryMb,
      });
      const times = [record.queuedAt, record.startedAt, record.endedAt];
      expect(times).toEqual(times.map((time) => new Date(time).toISOString()).sort());
      expect(await pedelec.listRuns()).toEqual({ runs: [record] });
    });

    test("a failure has its error's name and first line, and counts in the usage", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const cases: [script: string, options: SubmitOptions, state: string, name: string, message: unknown][] = [
        [
          `console.error("error: Decoy: x"); throw new RangeError("first\\nsecond");`,
          {},
          "completed",
          "RangeError",
          "first",
        ],
        ["const = 1;", {}, "completed", "SyntaxError", expect.stringMatching(/^[^\n]+$/)],
        [`Deno.readTextFileSync("../outside");`, {}, "completed", "NotCapable", expect.stringContaining("outside")],
        [`throw "x".repeat(1000);`, {}, "completed", "Error", "x".repeat(256)],
        ["Deno.exit(3);", {}, "completed", "Exit", "The script exited with code 3."],
        ["export default () => { throw new TypeError('bad'); };", { input: 1 }, "completed", "TypeError", "bad"],
        ["for (;;);", { timeoutMs: 100 }, "failed", "DENO_EXECUTION_TIMEOUT", expect.stringContaining("100 ms")],
      ];
      let cpuTimeMs = 0;
      for (const [script, options, state, name, message] of cases) {
        const run = await pedelec.getRun((await workspace.submit(script, options)).runId, UNTIL_ENDED);
        expect(run, script).toMatchObject({ state, failure: { name, message } });
        expect(run.error?.code).toBe(state === "failed" ? name : undefined);
        cpuTimeMs += run.cpuTimeMs;
      }
      cpuTimeMs += (await pedelec.getRun((await workspace.submit("")).runId, UNTIL_ENDED)).cpuTimeMs;
      expect((await pedelec.listRuns({ onlyFailures: true })).runs).toHaveLength(cases.length);
      const usage = await pedelec.getUsage({ workspace: workspace.path });
      const sum = (name: "runs" | "failures" | "cpuTimeMs") => usage.reduce((total, entry) => total + entry[name], 0);
      expect([sum("runs"), sum("failures")]).toEqual([cases.length + 1, cases.length]);
      expect(sum("cpuTimeMs")).toBeCloseTo(cpuTimeMs, 1);
      const firstHour = new Date(usage[0].hour);
      expect(await pedelec.getUsage({ from: new Date(+firstHour + 3_599_999) })).toEqual(usage);
      expect(await pedelec.getUsage({ to: firstHour })).toEqual([]);
    });

    test("an idempotency key gives the same run in its Workspace, and conflicts with a different request", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const script = `Deno.writeTextFileSync("log", "x", { append: true });`;
      const options = { idempotencyKey: "key", env: { A: "1", B: "2" } };
      const [first, concurrent] = await Promise.all([1, 2].map(() => workspace.submit(script, options)));
      await pedelec.getRun(first.runId, UNTIL_ENDED);
      const reordered = await workspace.submit(script, { env: { B: "2", A: "1" }, idempotencyKey: "key" });
      expect([concurrent, reordered]).toEqual([first, first]);
      await expect(workspace.submit(script, { ...options, args: ["other"] })).rejects.toMatchObject({
        code: "IDEMPOTENCY_CONFLICT",
        details: first,
      });
      const otherWorkspace = await pedelec.openWorkspace(createTempDirectory());
      expect(await otherWorkspace.submit(script, options)).not.toEqual(first);
      expect((await pedelec.listRuns({ workspace: workspace.path })).runs).toHaveLength(1);
      expect(readFileSync(join(workspace.path, "log"), "utf8")).toBe("x");
    });

    test("queued and running runs are listed in pages, and can be cancelled", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const { runId } = await workspace.submit(ENDLESS_SCRIPT);
      await expect.poll(() => existsSync(join(workspace.path, "started"))).toBe(true);
      const queuedIds: string[] = [];
      for (let index = 0; index < 4; index++)
        queuedIds.unshift((await workspace.submit(`Deno.writeTextFileSync("ran", "");`)).runId);
      expect(await pedelec.getRun(runId, { waitMs: 20 })).toMatchObject({ state: "running" });
      const getIds = (runs: RunInfo[]) => runs.map((run) => run.runId);
      const firstPage = await pedelec.listRuns({ state: "queued", limit: 2 });
      const lastPage = await pedelec.listRuns({ state: "queued", limit: 2, cursor: firstPage.nextCursor });
      expect(getIds([...firstPage.runs, ...lastPage.runs])).toEqual(queuedIds);
      expect(lastPage.nextCursor).toBeUndefined();
      expect(getIds((await pedelec.listRuns({ state: "running" })).runs)).toEqual([runId]);

      const waiting = pedelec.getRun(runId, UNTIL_ENDED);
      for (const id of [...queuedIds, runId, runId])
        expect(await pedelec.cancelRun(id)).toMatchObject({ state: "failed", errorCode: "DENO_EXECUTION_CANCELLED" });
      expect((await waiting).error).toMatchObject({
        code: "DENO_EXECUTION_CANCELLED",
        details: { stdout: "started\n" },
      });
      expect(await pedelec.getRun(queuedIds[0])).not.toHaveProperty("startedAt");
      expect(existsSync(join(workspace.path, "ran"))).toBe(false);
    });

    test("bad input is rejected with the field's name, and an unknown id with RUN_NOT_FOUND", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const tools = [defineTool({ name: "noop", description: "Does nothing.", argsSchema: {}, handler() {} })];
      const requests = {
        "options.tools": () => workspace.submit("", { tools } as SubmitOptions),
        "options.onStdout": () => workspace.submit("", { onStdout() {} } as SubmitOptions),
        idempotencyKey: () => workspace.submit("", { idempotencyKey: "" }),
        runId: () => pedelec.getRun(undefined),
        "options.waitMs": () => pedelec.getRun("run_0", { waitMs: -1 }),
        "options.state": () => pedelec.listRuns({ state: "done" as "queued" }),
        "options.cursor": () => pedelec.listRuns({ cursor: "invalid" }),
        "options.from": () => pedelec.getUsage({ from: "2027-02-30" }),
        "options.to": () => pedelec.getUsage({ to: new Date(Number.NaN) }),
      };
      for (const [field, request] of Object.entries(requests))
        await expect(request(), field).rejects.toMatchObject({ code: "INVALID_INPUT", details: { field } });
      await expect(pedelec.getRun("run_0")).rejects.toMatchObject({ code: "RUN_NOT_FOUND" });
      await expect(pedelec.cancelRun("run_0")).rejects.toMatchObject({ code: "RUN_NOT_FOUND" });
    });
  });
}
