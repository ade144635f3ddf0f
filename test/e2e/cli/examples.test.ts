import { symlinkSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { expect, test } from "vitest";
import { startTenantServer } from "../../integration/server/requests.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { getBinPath } from "../agent-cli/command.ts";

async function runExample(path: string) {
  const bin = createTempDirectory();
  for (const name of ["pedelec", "pedelec-ts-runtime"]) symlinkSync(getBinPath(name), join(bin, name));
  const script = fileURLToPath(new URL(`../../../examples/${path}`, import.meta.url));
  return (await execa(script, { env: { PATH: bin + delimiter + process.env.PATH } })).stdout;
}

test.skipIf(process.platform === "win32")("the fleet example runs", { timeout: 120_000 }, async () => {
  const stdout = await runExample("fleet/fleet.sh");
  for (const part of ["north: 42 km", "south: 7 km", '{"id":"south","ok":true', '"completed": 4']) {
    expect(stdout).toContain(part);
  }
});

test("the judge example gives each submission its verdict", { timeout: 120_000 }, async () => {
  const path = fileURLToPath(new URL("../../../examples/judge/main.ts", import.meta.url));
  const { stdout } = await execa(process.execPath, [path], { env: { PEDELEC_HOME: createTempDirectory() } });
  expect(stdout.split("\n")).toEqual([
    "correct: accepted",
    "two-only: wrong answer on test 2",
    "crashes: runtime error on test 1",
    "spins: time limit exceeded on test 1",
    "allocates: memory limit exceeded on test 1",
  ]);
});

describeWith("curl", "the curl example", () => {
  test.skipIf(process.platform === "win32")("runs", async () => {
    const stdout = await runExample("curl/call.sh");
    expect(stdout).toContain('{"ok":true,"result":{"wh":630}}\nstatus 200');
    expect(stdout).toMatch(/"stdout":"25\\n".*\nstatus 200/);
    expect(stdout).toMatch(/WORKSPACE_ACCESS_DENIED.*\nstatus 403/);
  });
});

describeWith("python3", "the Python example", (pythonPath) => {
  test("runs with the standard library alone", async () => {
    const { url, token } = await startTenantServer();
    const path = fileURLToPath(new URL("../../../examples/python/client.py", import.meta.url));
    // `-S` hides every installed package.
    const { stdout } = await execa(pythonPath, ["-S", path, "a"], { env: { PEDELEC_URL: url, PEDELEC_TOKEN: token } });
    expect(stdout.split("\n")).toEqual([
      "call: 42",
      "stream: charging",
      "same run: True",
      "submit: 42",
      "deleted: WORKSPACE_FILE_NOT_FOUND",
      "runs: 3",
    ]);
  });
});
