import { appendFileSync, existsSync, mkdirSync, readdirSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { pedelec } from "../../e2e/cli/command.ts";
import { mountSmallDisk } from "../../support/directories.ts";
import { createPoolFixture } from "../../unit/workers/fixture.ts";

const MIB = 2 ** 20;
const DISK_FULL = { code: "DENO_EXECUTION_WRITE_LIMIT", details: { diskFull: true } };

function getFreeMb(path: string): number {
  const { bavail, bsize } = statfsSync(path);
  return (bavail * bsize) / MIB;
}

const FILL_SCRIPTS = {
  "one write": `Deno.writeFileSync("data/0", new Uint8Array(2 ** 26));`,
  appends: `for (;;) Deno.writeFileSync("data/0", new Uint8Array(2 ** 20), { append: true });`,
  "many files": `for (let i = 0; ; i++) Deno.writeFileSync("data/" + i, new Uint8Array(2 ** 20));`,
  "copies in node:fs": `import fs from "node:fs";
    fs.writeFileSync("data/0", new Uint8Array(2 ** 20));
    for (let i = 1; ; i++) fs.copyFileSync("data/0", "data/" + i);`,
};

test.for(["on", "off"] as const)(
  "scripts leave the reserve free, and can still read and delete (checkpoint %s)",
  async (checkpoint, context) => {
    const workspace = mountSmallDisk(context);
    const { run } = createPoolFixture({ checkpoint });
    for (const [name, script] of Object.entries(FILL_SCRIPTS)) {
      mkdirSync(join(workspace, "data"));
      await expect(run({ workspace, script }), name).rejects.toMatchObject(DISK_FULL);
      expect(getFreeMb(workspace), name).toBeGreaterThan(4);
      const cleanUp = `console.log(Deno.readFileSync("data/0").length > 0); Deno.removeSync("data", { recursive: true });`;
      expect(await run({ workspace, script: cleanUp })).toMatchObject({ exitCode: 0, stdout: "true\n" });
    }
  },
);

test("past the reserve, even the smallest write stops its run, until space is freed", async (context) => {
  const workspace = mountSmallDisk(context);
  const { run } = createPoolFixture();
  const script = `Deno.writeTextFileSync("small", "x");`;
  writeFileSync(join(workspace, "large"), new Uint8Array(25 * MIB));
  await expect(run({ workspace, script })).rejects.toMatchObject(DISK_FULL);
  // Enough runs for restores to save their pages to a file, which the limit must not affect.
  for (let count = 0; count < 30; count++) expect((await run({ workspace, script: "" })).exitCode).toBe(0);
  await run({ workspace, script: `Deno.removeSync("large");` });
  expect((await run({ workspace, script })).exitCode).toBe(0);
});

test("a Session can be deleted on a full disk, by its client or by the CLI", async (context) => {
  const home = join(mountSmallDisk(context), "home");
  await using client = new Pedelec({ home });
  for (const usesCli of [false, true]) {
    const session = await client.createSession();
    const path = join(home, "workspaces", readdirSync(join(home, "workspaces"))[0]);
    expect(() => {
      for (;;) appendFileSync(join(path, "data"), new Uint8Array(4096));
    }).toThrow("ENOSPC");
    if (usesCli) {
      const result = await pedelec(["thread", "delete", session.sessionId], { env: { PEDELEC_HOME: home } });
      expect(result).toMatchObject({ exitCode: 0, stderr: "" });
    } else await session.delete();
    expect(existsSync(path)).toBe(false);
    expect(getFreeMb(home)).toBeGreaterThan(30);
  }
});
