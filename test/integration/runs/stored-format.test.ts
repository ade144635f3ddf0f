import { cpSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { UNTIL_ENDED } from "../client/stored-runs.ts";

// The fixture is the store of a client that was killed with one run completed, one running and one queued.
test("version 1 of the run store opens, and its queued run executes", async () => {
  vi.stubEnv("PEDELEC_SECRETS_KEY", "k".repeat(32));
  const home = createTempDirectory();
  cpSync("test/fixtures/run-store-v1", home, { recursive: true });
  const pedelec = createTestClient({ home });
  const [queued, running, completed] = (await pedelec.listRuns()).runs;
  expect(queued).toMatchObject({ state: "queued", workspace: "/usr/share" });
  expect(running).toMatchObject({ state: "failed", errorCode: "RUN_LOST" });
  expect(await pedelec.getRun(completed.runId)).toMatchObject({
    labels: { tenant: "acme" },
    result: { stdout: "42\n" },
  });
  expect((await pedelec.getUsage())[0]).toMatchObject({ workspace: "/usr/share", hour: "2027-01-09T01:00:00.000Z" });
  expect((await pedelec.getRun(queued.runId, UNTIL_ENDED)).result.value).toEqual([
    14,
    "pedelec-secret-KEY-placeholder",
  ]);
  const workspace = await pedelec.openWorkspace("/usr/share");
  const options = { readOnly: true, labels: { tenant: "acme" }, idempotencyKey: "key" };
  expect(await workspace.submit("console.log(42)", options)).toEqual({ runId: completed.runId });
});
