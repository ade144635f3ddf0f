import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { PedelecError, type RunOptions } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { type ClientFactory, holdRun, openWorkspaceWith } from "./harness.ts";

export function describeBadInputSuite(createClient: ClientFactory): void {
  describe("bad input", () => {
    // The only slot is occupied throughout, so no rejection can have waited for a slot.
    test("is rejected immediately, and affects no other run", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(
        createClient,
        { file: "" },
        { maxConcurrentRuns: 1, maxQueuedRuns: 1 },
      );
      const held = await holdRun(workspace);
      const queued = workspace.run("console.log(1)");
      const runWith = (options: unknown) => () => workspace.run("", options as RunOptions);

      const cases: [attempt: () => Promise<unknown>, code: string, mention: string][] = [
        [runWith({ timeoutMs: -1 }), "INVALID_INPUT", "timeoutMs"],
        [runWith({ timeout: 1 }), "INVALID_INPUT", '"timeout"'],
        [runWith({ workspace: createTempDirectory() }), "INVALID_INPUT", '"workspace"'],
        [runWith({ signal: new AbortController() }), "INVALID_INPUT", "signal"],
        [runWith({ onStdout: "log" }), "INVALID_INPUT", "onStdout"],
        [runWith({ reuse: true }), "INVALID_INPUT", "options.reuse"],
        [() => workspace.call("", 1, { reuse: true, dedicated: true }), "INVALID_INPUT", "options.dedicated"],
        [() => workspace.call("", 1, { reuse: "yes" as never }), "INVALID_INPUT", "options.reuse"],
        [runWith(null), "INVALID_INPUT", "options"],
        [() => workspace.run(undefined as never), "INVALID_INPUT", "script"],
        [() => workspace.readFile("file", "xml" as never), "INVALID_INPUT", "format"],
        [() => pedelec.stats({ byWorkspace: 1 as never }), "INVALID_INPUT", "byWorkspace"],
        [() => pedelec.close({ drainMs: -1 }), "INVALID_INPUT", "drainMs"],
        [() => pedelec.openWorkspace(""), "INVALID_INPUT", "path"],
        [() => pedelec.openWorkspace(join(workspace.path, "missing")), "WORKSPACE_NOT_FOUND", "missing"],
        [() => pedelec.openWorkspace(join(workspace.path, "file")), "WORKSPACE_PATH_INVALID", "not a directory"],
        [() => workspace.run(" ".repeat(17 * 2 ** 20)), "MESSAGE_TOO_LARGE", "16 MiB"],
        [() => workspace.run(""), "QUEUE_FULL", ""],
      ];
      for (const [attempt, code, expectedText] of cases) {
        const error = await attempt().catch((thrown: unknown) => thrown);
        expect(error).toBeInstanceOf(PedelecError);
        expect(error).toMatchObject({ code, message: expect.stringContaining(expectedText) });
      }

      held.release();
      expect((await held.result).stdout).toBe("held\nreleased\n");
      expect((await queued).stdout).toBe("1\n");
    });

    test.each(["before its first run", "between runs"])("a Workspace deleted %s is not found", async (when) => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      if (when === "between runs") await workspace.run("");
      rmSync(workspace.path, { recursive: true });
      await expect(workspace.run("")).rejects.toMatchObject({ code: "WORKSPACE_NOT_FOUND" });
      const other = await pedelec.openWorkspace(createTempDirectory());
      expect((await other.run("console.log(1)")).stdout).toBe("1\n");
    });
  });
}
