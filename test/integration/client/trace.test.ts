import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

const PROGRAM = `
  import { Pedelec } from "pedelec-runtime";
  await using pedelec = new Pedelec({ home: process.argv[1] });
  const workspace = await pedelec.openWorkspace(process.argv[2]);
  console.log((await workspace.run("console.log('secret'); Deno.exit(3)")).runId);`;

function runProgram(NODE_DEBUG: string) {
  const args = ["--input-type=module", "-e", PROGRAM, createTempDirectory(), createTempDirectory()];
  return execa(process.execPath, args, { cwd: new URL("../../..", import.meta.url), env: { NODE_DEBUG } });
}

test("NODE_DEBUG=pedelec traces a run's state transitions, without its script or output", async () => {
  const { stdout: runId, stderr } = await runProgram("pedelec");
  const events = [...stderr.matchAll(new RegExp(`^PEDELEC \\d+: ${runId} (.*)`, "gm"))].map(([, event]) => event);
  const expected = ["new -> waiting", "waiting -> running", "started", "running -> settled", "ended with exit code 3"];
  expect(events.filter((event) => expected.includes(event))).toEqual(expected);
  expect(stderr).not.toContain("secret");
});

test("nothing is traced by default", async () => {
  expect((await runProgram("")).stderr).toBe("");
});
