import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

test("the file methods hide a state directory inside the Workspace", async () => {
  const root = createTempDirectory({ "a.txt": "a", "var/state/token": "secret" });
  symlinkSync("var", join(root, "alias"));
  const pedelec = createTestClient({ home: join(root, "var/state") });
  const workspace = await pedelec.openWorkspace(root);
  const denied = { code: "WORKSPACE_ACCESS_DENIED" };

  expect(await workspace.listFiles()).toEqual(["a.txt"]);
  expect(await workspace.listFolders()).toEqual(["var"]);
  expect(await workspace.listFiles("alias")).toEqual([]);
  await expect(workspace.listFiles("var/state")).rejects.toMatchObject(denied);
  await expect(workspace.readFile("alias/state/token")).rejects.toMatchObject(denied);
  await expect(workspace.uploadFile("x", "var/state/token")).rejects.toMatchObject(denied);
  await expect(pedelec.openWorkspace(join(root, "var/state"))).rejects.toMatchObject(denied);
});
