import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startTenantServer } from "./requests.ts";

test("a path through an escaping symlink gets the same error whether or not it exists", async () => {
  const { url, token, root } = await startTenantServer();
  const a = join(root, "a");
  symlinkSync(createTempDirectory({ "there/main.ts": "" }), join(a, "out"));
  symlinkSync(join(root, "b"), join(a, "in"));
  const remote = createRemoteService({ url, token });
  onTestFinished(() => remote.close({ drainMs: 0 }));
  for (const path of ["out/there", "out/missing", "out/missing/deeper"]) {
    for (const attempt of [
      () => remote.openWorkspace(`a/${path}`),
      () => remote.run({ workspace: join(a, path), script: "" }, {}),
      () => remote.run({ workspace: a, script: "", file: `${path}/main.ts` }, {}),
    ]) {
      await expect(attempt(), `${path}: ${attempt}`).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
    }
  }
  await expect(remote.openWorkspace("a/in/missing")).rejects.toMatchObject({ code: "WORKSPACE_NOT_FOUND" });
  expect((await remote.stats({})).submitted).toBe(0);
});
