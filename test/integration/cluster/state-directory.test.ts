import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { startTestNode, startTestRedis } from "../../support/redis.ts";
import { createTestService } from "./harness.ts";

const DENIED = "WORKSPACE_ACCESS_DENIED";

async function startCluster(shared: boolean) {
  const directory = createTempDirectory({
    "state/token": "secret",
    "state/threads/a": "secret",
    "state-2/a": "beside",
  });
  const home = join(directory, "state");
  const { url } = await startTestRedis();
  await startTestNode(url, shared ? { home } : {});
  return { directory, home, ...createTestService(url, { home }) };
}

describeWith("redis-server", "a client's state directory under a node's root", () => {
  test("no Workspace around it or in it is served by a node that has another", async () => {
    const { directory, home, service, run } = await startCluster(false);
    const refused = { code: DENIED, message: expect.stringContaining("client's state directory") };
    for (const [workspace, path] of [
      [directory, "state/token"],
      [home, "token"],
      [join(home, "threads"), "a"],
    ]) {
      const script = `console.log(Deno.readTextFileSync("${path}"))`;
      const { threadId } = await service.createThread({ workspace }).catch(() => ({}));
      await expect(service.openWorkspace(workspace)).rejects.toMatchObject(refused);
      await expect(service.run({ workspace, script }, {})).rejects.toMatchObject(refused);
      await expect(service.list({ workspace, path: "." }, "files")).rejects.toMatchObject(refused);
      await expect(service.readFile({ workspace, path })).rejects.toMatchObject(refused);
      await expect(service.uploadFile({ workspace, path }, new Uint8Array())).rejects.toMatchObject(refused);
      // The client itself refuses a Thread in the state directory proper.
      if (workspace !== home)
        await expect(service.runInThread({ threadId, script }, {})).rejects.toMatchObject(refused);
    }
    const link = join(createTempDirectory(), "link");
    symlinkSync(directory, link);
    await expect(service.openWorkspace(link)).rejects.toMatchObject(refused);

    expect(await run(join(directory, "state-2"), 'console.log(Deno.readTextFileSync("a"))')).toBe("beside");
    expect(await run((await service.createThread({})).workspace, "console.log(1)")).toBe("1");
  });

  test("a node that has the same one serves the Workspace, and hides the directory", async () => {
    const { directory, service, run } = await startCluster(true);
    const read = (path: string) =>
      run(directory, `console.log(await Deno.readTextFile("${path}").catch(() => "hidden"))`);
    expect([await read("state-2/a"), await read("state/token")]).toEqual(["beside", "hidden"]);
    await expect(service.readFile({ workspace: directory, path: "state/token" })).rejects.toMatchObject({
      code: DENIED,
    });
  });
});
