import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { startTestRedis } from "../../support/redis.ts";
import { createTestThread } from "../agent-cli/command.ts";
import { formatJsonLines, parseResults } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

vi.setConfig({ testTimeout: 90_000 });

const SCRIPTS = {
  "count.ts": "console.log((await new Response(Deno.stdin.readable).bytes()).length)",
  "first.ts": "console.log(Deno.stdin.readSync(new Uint8Array(1)))",
  "ignore.ts": "console.log('done')",
};

function createFixture() {
  const fixture = createCliFixture();
  for (const [name, script] of Object.entries(SCRIPTS)) writeFileSync(join(fixture.cwd, "a", name), script);
  const runFile = (flags: string[]) => (name: string, options?: object) =>
    fixture.cli(["run", `a/${name}`, "--workspace", "a", ...flags], options);
  return { ...fixture, runFile };
}

/** Without `input`, the command's stdin is a pipe that stays open. */
async function assertForwardsStdin(runFile: ReturnType<ReturnType<typeof createFixture>["runFile"]>): Promise<void> {
  expect(await runFile("count.ts", { input: "x".repeat(300_000) })).toMatchObject({ stdout: "300000\n", exitCode: 0 });
  expect(await runFile("ignore.ts")).toMatchObject({ stdout: "done\n", exitCode: 0 });
  const partialReader = runFile("first.ts");
  partialReader.stdin.write("xy");
  expect(await partialReader).toMatchObject({ stdout: "1\n", stderr: "", exitCode: 0 });
}

test("run forwards stdin", () => assertForwardsStdin(createFixture().runFile([])));

test("run forwards stdin to a service", async () => {
  const { runFile, serve } = createFixture();
  const { url } = await serve(["--workspace-root", "a"]);
  await assertForwardsStdin(runFile(["--url", url]));
});

describeWith("redis-server", "in a cluster", () => {
  test("run forwards stdin to a node", async () => {
    const { runFile, start } = createFixture();
    const { url } = await startTestRedis();
    await start(["worker", "--redis", url, "--workspace-root", "a"], { PEDELEC_HOME: createTempDirectory() });
    await assertForwardsStdin(runFile(["--redis", url]));
  });
});

test("the Agent's CLI forwards stdin", async () => {
  const { cli } = await createTestThread(SCRIPTS);
  await assertForwardsStdin((name, options) => cli(["run", name], options));
});

test("run and batch have a flag for each option", async () => {
  const { cli } = createFixture();
  const flags = ["--env", "A=1=2", "--env", "B", "--format", "commonjs", "--label", "a=b", "--track-changes"];
  const script = `module.exports = (name) => { require("fs").writeFileSync(name, ""); process.stdout.write("out"); return { ...process.env }; }`;
  const env = { B: "copied" };
  expect(await cli(["run", "-", ...flags, "--input", '"one"'], { input: script, env })).toMatchObject({
    stdout: 'out\n{"A":"1=2","B":"copied"}\n',
    stderr: 'pedelec: created "one"\n',
  });
  const input = formatJsonLines([{ id: "job", script, input: "two" }]);
  expect(parseResults((await cli(["batch", "-", ...flags], { input, env })).stdout).job.result).toMatchObject({
    value: { A: "1=2", B: "copied" },
    changes: [{ path: "two", type: "created" }],
  });
});

test("a Full Access run needs the client's opt-in, and is refused to a Workspace's token", async () => {
  const { cwd, serve, readStdout } = createFixture();
  const { url } = await serve(["--workspace-root", "a", "--allow-full-access"]);
  const callWith = async (token: string, runtimeFullAccess: boolean) => {
    await using client = new Pedelec({ url, token, runtimeFullAccess });
    const script = `module.exports = (path: string) => [require("fs").readFileSync(path, "utf8"), process.env.A, typeof gc]`;
    const env = { A: "1", DENO_V8_FLAGS: "--expose-gc" };
    const workspace = await client.openWorkspace(join(cwd, "a"));
    return await workspace.call(script, "../b/name.txt", { runtimeFullAccess: true, format: "commonjs", env });
  };
  const serviceToken = await readStdout("token");
  expect(await callWith(serviceToken, true)).toEqual(["b", "1", "undefined"]);
  await expect(callWith(serviceToken, false)).rejects.toMatchObject({ code: "INVALID_INPUT" });
  const scopedToken = await readStdout("token", "--workspace", "a");
  await expect(callWith(scopedToken, true)).rejects.toMatchObject({ code: "UNAUTHORIZED" });
});
