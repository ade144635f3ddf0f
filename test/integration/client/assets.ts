import { symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

const ASSETS = ".pedelec-runtime/assets";

export function describeAssetSuite(createClient: ClientFactory): void {
  describe("assets", () => {
    test("a File has its extension's media type and its modification time", async () => {
      const { workspace } = await openWorkspaceWith(createClient, { "a/logo.PNG": "png", json: "{}" });
      utimesSync(join(workspace.path, "a/logo.PNG"), 1, 1_700_000_000.25);
      expect(await workspace.readFile("a/logo.PNG", "file")).toMatchObject({
        name: "logo.PNG",
        type: "image/png",
        lastModified: 1_700_000_000_250,
      });
      expect((await workspace.readFile("json", "file")).type).toBe("application/octet-stream");
      await expect(workspace.readFile("a", "file")).rejects.toMatchObject({ code: "WORKSPACE_PATH_INVALID" });
    });

    test("the application and the Agent share them, until the Session ends", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const session = await workspace.createSession();
      expect(await session.listAssets()).toEqual([]);
      const file = new File(["a,b"], "in.csv");
      const [first, second] = [await session.uploadAsset(file), await session.uploadAsset(file)];
      expect(first).toMatch(/^\/upl_\w+-in\.csv$/);
      expect(second).not.toBe(first);
      expect(await session.uploadAsset("{}", "/out/é.json")).toBe("/out/é.json");
      expect(session.hostContextText).toContain(ASSETS);
      await session.run(`
        const columns = Deno.readTextFileSync("${ASSETS}${first}").split(",");
        Deno.writeTextFileSync("${ASSETS}/out/é.json", JSON.stringify(columns));
        Deno.writeTextFileSync("${ASSETS}/out/.pedelec-private", "");
        Deno.removeSync("${ASSETS}${second}");
        Deno.utimeSync("${ASSETS}${first}", 1, 1);`);
      expect(await session.readAsset("/out/é.json", "json")).toEqual(["a", "b"]);
      expect((await session.readAsset(first, "file")).type).toBe("text/csv");
      expect(await session.listAssets()).toEqual([
        { name: "é.json", path: "/out/é.json", sizeBytes: 9, modifiedAt: expect.any(Number) },
        { name: first.slice(1), path: first, sizeBytes: 3, modifiedAt: 1000 },
      ]);
      expect(await workspace.listFiles()).toEqual([]);
      await expect(session.readAsset("/none")).rejects.toMatchObject({ code: "WORKSPACE_FILE_NOT_FOUND" });

      await session.end();
      for (const request of [session.listAssets(), session.readAsset(first), session.uploadAsset(file)])
        await expect(request).rejects.toMatchObject({ code: "THREAD_ENDED" });
    });

    test("no path leaves the asset directory, and the rest of the reserved one takes no uploads", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const session = await workspace.createSession();
      for (const path of ["", "a", "/", "/a/", "//a", "/../a", "/a/./b", "/a\\b", 1])
        await expect(session.uploadAsset("", path)).rejects.toMatchObject({ code: "INVALID_INPUT" });
      for (const path of [ASSETS, `${ASSETS}2/a`, `${ASSETS}/../a`])
        await expect(workspace.uploadFile("", path)).rejects.toMatchObject({ code: "WORKSPACE_PATH_INVALID" });

      await session.uploadAsset("", "/a");
      symlinkSync(createTempDirectory({ secret: "x" }), join(workspace.path, ASSETS, "link"));
      expect(await session.listAssets()).toMatchObject([{ path: "/a" }]);
      await expect(session.readAsset("/link/secret", "file")).rejects.toMatchObject({
        code: "WORKSPACE_ACCESS_DENIED",
      });
    });
  });
}
