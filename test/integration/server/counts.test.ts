import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createClient, READ_NAME, startTenantServer } from "./requests.ts";

async function openScopedWorkspace(kind, options = {}) {
  const server = await startTenantServer(options);
  const token = kind === "service" ? server.token : await createClient(server).createToken({ workspace: "a" });
  const client = createClient({ url: server.url, token });
  return { server, client, workspace: await client.openWorkspace("a") };
}

test.each([
  ["deleted", "service"],
  ["deleted", "Workspace"],
  ["replaced by a link", "service"],
])("a run in a Workspace that was %s is counted and reported, with the %s's token", async (change, kind) => {
  const { server, client, workspace } = await openScopedWorkspace(kind);
  const records = [];
  client.onRun((record) => records.push(record));
  await workspace.run("");
  rmSync(workspace.path, { recursive: true });
  if (change !== "deleted") symlinkSync(join(server.root, "b"), workspace.path);

  const error = await workspace.run(READ_NAME).catch((error) => error);
  expect(error.code).toBe("WORKSPACE_NOT_FOUND");
  expect(await client.stats()).toMatchObject({ submitted: 2, failed: 1, failedByCode: { WORKSPACE_NOT_FOUND: 1 } });
  expect(records).toMatchObject([
    { exitCode: 0 },
    { runId: error.details.runId, workspace: workspace.path, errorCode: "WORKSPACE_NOT_FOUND" },
  ]);
});

test("a scoped token counts once a run that ends in the same tick as its stats", async () => {
  const { client, workspace } = await openScopedWorkspace("Workspace", { maxConcurrentRuns: 1, maxQueuedRuns: 1 });
  const controller = new AbortController();
  const runs = Promise.allSettled([1, 2, 3, 4, 5].map(() => workspace.run("for (;;);", { signal: controller.signal })));
  expect(await client.stats()).toMatchObject({ submitted: 5, failedByCode: { QUEUE_FULL: 3 } });
  controller.abort();
  expect(await client.stats()).toMatchObject({ submitted: 5 });
  await runs;
  expect(await client.stats()).toMatchObject({ submitted: 5, failed: 5 });
});

test("a run that a closing service rejects does not stay queued", async () => {
  const { server, client, workspace } = await openScopedWorkspace("Workspace");
  await server.service.close({});
  await expect(workspace.run("")).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });
  expect(await client.stats()).toMatchObject({ submitted: 0 });
});
