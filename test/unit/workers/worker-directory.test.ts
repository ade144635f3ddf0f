import { once } from "node:events";
import { readdirSync } from "node:fs";
import { dirname } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { WorkerDirectory } from "../../../src/workers/run-files/worker-directory.ts";
import { createTempDirectory } from "../../support/directories.ts";

const MODULE_URL = new URL("../../../src/workers/run-files/worker-directory.ts", import.meta.url);

/** Starts a process that has a worker directory with one file. */
async function startHost(home: string) {
  const input = `import { writeFileSync } from "node:fs";
    import { WorkerDirectory } from "${MODULE_URL}";
    const { path } = WorkerDirectory.create(${JSON.stringify(home)});
    writeFileSync(path + "/file", "");
    console.log(path);
    setInterval(() => {}, 1000);`;
  const child = execa(process.execPath, ["--input-type=module"], { input, reject: false });
  const kill = async () => void (child.kill("SIGKILL") && (await child));
  onTestFinished(kill);
  const [line] = await once(child.stdout, "data");
  return { path: String(line).trim(), kill };
}

test("the directories of a killed host are removed, and those of a live one are kept", async () => {
  const home = createTempDirectory();
  const liveHost = await startHost(home);
  const root = dirname(liveHost.path);
  const liveNames = readdirSync(root);
  await (await startHost(home)).kill();
  expect(readdirSync(root)).toHaveLength(4);

  await WorkerDirectory.create(home).remove();
  await expect.poll(() => readdirSync(root)).toEqual(liveNames);
  expect(readdirSync(liveHost.path)).toEqual(["file"]);
});
