import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ENDLESS_SCRIPT } from "../../integration/client/stored-runs.ts";
import { createCliFixture } from "./fixture.ts";

test("after kill -9, a running run is lost, and a queued one waits for the next service", async () => {
  const { cwd, cli, readStdout, serve } = createCliFixture();
  const submit = (input: string, ...flags: string[]) =>
    cli(["run", "-", "--detach", "--workspace", "a", ...flags], { input });
  expect((await submit("")).stderr).toMatch(/^CORE_RUNTIME_UNAVAILABLE: No service is running/);
  const { child } = await serve(["--max-concurrent-runs", "1"]);
  const runningId = (await submit(ENDLESS_SCRIPT)).stdout.trim();
  await expect.poll(() => existsSync(join(cwd, "a/started"))).toBe(true);
  const queuedId = (await submit(`throw new Error("red\\u001b[31m\\ttext")`, "--idempotency-key", "key")).stdout.trim();
  const cancelledId = (await submit("")).stdout.trim();
  child.kill("SIGKILL");
  await child;

  expect(JSON.parse(await readStdout("runs", "get", queuedId))).toMatchObject({ state: "queued" });
  expect(JSON.parse(await readStdout("runs", "cancel", cancelledId))).toMatchObject({ state: "failed" });
  await serve(["--retention-mb", "8"]);
  expect(JSON.parse(await readStdout("runs", "get", queuedId, "--wait-ms", "120000"))).toMatchObject({
    result: { exitCode: 1 },
  });
  const rows = (await readStdout("runs", "list", "--workspace", "a")).split("\n").map((line) => line.split("\t"));
  expect(rows.map(([runId, state, , , failure]) => [runId, state, failure])).toEqual([
    [cancelledId, "failed", expect.stringMatching(/^DENO_EXECUTION_CANCELLED: /)],
    [queuedId, "completed", String.raw`"Error: red\u001b[31m\ttext"`],
    [runningId, "failed", expect.stringMatching(/^RUN_LOST: /)],
  ]);
  const usageRows = (await readStdout("usage", "--from", "2020-01-01")).split("\n").map((line) => line.split("\t"));
  expect(usageRows.reduce((sum, [, , runCount]) => sum + Number(runCount), 0)).toBe(3);
});
