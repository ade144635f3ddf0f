import { describe, expect, test } from "vitest";
import type { RunRecord } from "../../../src/index.ts";
import { type ClientFactory, holdRun, openWorkspaceWith } from "./harness.ts";

export function describeAccountingSuite(createClient: ClientFactory): void {
  describe("accounting", () => {
    test("onRun reports each run however it ends, until it is disposed", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const records: RunRecord[] = [];
      const dispose = pedelec.onRun((record) => records.push(record));
      const { runId } = await workspace.run("Deno.exit(2)");
      await workspace.run("for (;;);", { timeoutMs: 20 }).catch(() => {});
      await expect.poll(() => records.length).toBe(2);
      dispose();
      await workspace.run("");

      const common = { kind: "direct", workspace: workspace.path, durationMs: expect.any(Number) };
      expect(records).toMatchObject([
        { ...common, runId, exitCode: 2 },
        { ...common, errorCode: "DENO_EXECUTION_TIMEOUT" },
      ]);
      expect(records[1]?.runId).not.toBe(runId);
    });

    test("stats count runs in every state", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      await workspace.run("Deno.exit(1)");
      await workspace.run("for (;;);", { timeoutMs: 20 }).catch(() => {});
      const held = await holdRun(workspace);
      const queued = workspace.run("");

      const counts = { submitted: 4, queued: 1, running: 1, completed: 1, failed: 1 };
      await expect
        .poll(() => pedelec.stats({ byWorkspace: true }))
        .toMatchObject({
          ...counts,
          failedByCode: { DENO_EXECUTION_TIMEOUT: 1 },
          byKind: { direct: counts, agent: { submitted: 0 } },
          byWorkspace: { [workspace.path]: counts },
        });
      held.release();
      await Promise.all([held.result, queued]);
      expect(await pedelec.stats()).toMatchObject({ queued: 0, running: 0, completed: 3, oldestQueuedMs: 0 });
    });
  });
}

export function describeCloseSuite(createClient: ClientFactory): void {
  const unavailable = { code: "CORE_RUNTIME_UNAVAILABLE" };

  describe("close", () => {
    test("rejects new runs, and drains accepted ones", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const held = await holdRun(workspace);
      const queued = workspace.run("console.log(1)");
      const closed = pedelec.close();
      await expect(workspace.run("")).rejects.toMatchObject(unavailable);
      await expect(workspace.listFiles()).rejects.toMatchObject(unavailable);
      await expect(pedelec.openWorkspace(workspace.path)).rejects.toMatchObject(unavailable);
      held.release();
      await closed;
      expect((await held.result).stdout).toBe("held\nreleased\n");
      expect((await queued).stdout).toBe("1\n");
    });

    test("cancels the runs that exceed drainMs", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const { result } = await holdRun(workspace);
      await pedelec.close({ drainMs: 10 });
      await expect(result).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
    });

    test("is idempotent, and is what disposal does", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      await pedelec[Symbol.asyncDispose]();
      await expect(workspace.run("")).rejects.toMatchObject(unavailable);
      await expect(pedelec.close()).resolves.toBeUndefined();
    });
  });
}
