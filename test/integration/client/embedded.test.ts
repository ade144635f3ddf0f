import { execa } from "execa";
import { expect, test } from "vitest";
import { createTestClient, createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeClientSuite } from "./suite.ts";

describeClientSuite(createTestClient);

test.each([{ maxConcurrentRuns: 0 }, { limits: { timeoutMs: 0 } }, { maxRuns: 1 }])("%o is rejected", (options) => {
  expect(() => createTestClient(options)).toThrow(expect.objectContaining({ code: "INVALID_INPUT" }));
});

test("close ends every worker", async () => {
  const { pedelec, workspace } = await createTestWorkspace();
  const pid = await workspace.call<number>("export default () => Deno.pid");
  await pedelec.close();
  expect((await pedelec.stats()).workers.total).toBe(0);
  expect(() => process.kill(pid, 0)).toThrow("ESRCH");
});

test("a program that never calls close() finishes its runs and exits", async () => {
  const program = `
    import { Pedelec } from "pedelec-runtime";
    const workspace = await new Pedelec().openWorkspace(process.argv[1]);
    await workspace.run("");
    workspace.run("setTimeout(() => console.log('late'), 100)").then(({ stdout }) => process.stdout.write(stdout));`;
  const { stdout } = await execa(process.execPath, ["--input-type=module", "-e", program, createTempDirectory()], {
    cwd: new URL("../../..", import.meta.url),
    env: { PEDELEC_HOME: createTempDirectory() },
    timeout: 20_000,
  });
  expect(stdout).toBe("late");
});
