import { describe, expect, test } from "vitest";
import { PedelecError } from "../../../src/core/errors.ts";
import type { Capacity } from "../../../src/core/executor.ts";
import type { Job, RunHooks } from "../../../src/core/run.ts";
import { createPoolFixture, HAS_CHECKPOINTS } from "./fixture.ts";

const IMPORT = 'import { callTool } from "pedelec:tools";';
const echo: RunHooks["callTool"] = async (_name, args) => args;
const neverResolve = () => new Promise<string>(() => {});

describe.each([
  ["in the Sandbox", "auto", false],
  ["under an older Landlock", "exec", false],
  ["with Full Access", "auto", true],
] as const)("tool calls %s", (_, kernel, fullAccess) => {
  function createAgentFixture(capacity: Capacity = {}) {
    const fixture = createPoolFixture({ kernel }, capacity);
    const call = (script: string, callTool = echo, fields: Partial<Job> = {}, hooks: RunHooks = {}) =>
      fixture.run(
        { kind: "agent", threadId: "t", fullAccess, script: IMPORT + script, ...fields },
        { callTool, ...hooks },
      );
    return { ...fixture, call };
  }

  test("give results, and errors with a code", async () => {
    const script = `
      console.log(JSON.stringify(await callTool("echo", { a: ["é\\n"] })), await callTool("echo"), await callTool("echo", null));
      await callTool("fail").catch((error) => console.log(error instanceof Error, error.code, error.message));
      await callTool(1).catch((error) => console.log(error.code));
      await callTool("echo", 1n).catch((error) => console.log(error.name));
      await callTool("echo", "x".repeat(2 ** 24)).catch((error) => console.log(error.code));
      await callTool("fail");`;
    const result = await createAgentFixture().call(script, async (name, args) => {
      if (name === "fail") throw new PedelecError("TOOL_NOT_FOUND", "No such tool.");
      return args;
    });
    expect(result).toMatchObject({
      exitCode: 1,
      stdout: `{"a":["é\\n"]} undefined null\ntrue TOOL_NOT_FOUND No such tool.\nTOOL_NOT_FOUND\nTypeError\nMESSAGE_TOO_LARGE\n`,
      stderr: expect.stringContaining("No such tool."),
    });
  });

  test("1,000 at once get their own answers, in any order, large ones too", async () => {
    const script = `
      const sent = Array.from({ length: 1000 }, (_, i) => i + "€".repeat(i % 250 ? i : 1_000_000));
      const got = await Promise.all(sent.map((text) => callTool("echo", text)));
      console.log(got.filter((text, i) => text === sent[i]).length);`;
    const echoAfterDelay = (_: string, args: string) =>
      new Promise<string>((resolve) => setTimeout(resolve, args.length % 7, args));
    expect(await createAgentFixture().call(script, echoAfterDelay)).toMatchObject({ stdout: "1000\n", stderr: "" });
  });

  test("timers run while one waits, and one that is not awaited is still finished", async () => {
    let answer = (_: string) => {};
    const script = 'callTool("wait").then(console.log); setTimeout(() => console.log("timer"), 5);';
    const answered = new Promise<string>((resolve) => (answer = resolve));
    const result = await createAgentFixture().call(script, () => answered, {}, { onOutput: () => answer("7") });
    expect(result).toMatchObject({ stdout: "timer\n7\n", exitCode: 0 });
  });

  test.runIf(HAS_CHECKPOINTS && kernel === "auto" && !fullAccess)(
    "keep the worker reusable, with a handler per run",
    async () => {
      const { call } = createAgentFixture();
      const script = 'console.log(callTool.mark, await callTool("n"), Deno.pid); callTool.mark = 1;';
      const pid = (await call(script)).stdout.split(" ")[2];
      for (const n of ["1", "2"]) expect((await call(script, async () => n)).stdout).toBe(`undefined ${n} ${pid}`);
      const results = await Promise.all(Array.from({ length: 30 }, (_, n) => call(script, async () => `${n}`)));
      expect(results.map(({ stdout }) => Number(stdout.split(" ")[1]))).toEqual(results.map((_, n) => n));
    },
  );

  test("a pending call delays no exit, error or timeout, and its result reaches no later run", async () => {
    const { call } = createAgentFixture();
    const pendingResolvers: ((value: string) => void)[] = [];
    const deferResult = () => new Promise<string>((resolve) => pendingResolvers.push(resolve));
    expect((await call('callTool("a"); Deno.exit(3);', deferResult)).exitCode).toBe(3);
    expect((await call('callTool("a"); setTimeout(() => Deno.exit(4), 5);', deferResult)).exitCode).toBe(4);
    expect((await call('callTool("a"); await new Promise((_, no) => setTimeout(no, 5));', deferResult)).exitCode).toBe(
      1,
    );
    await expect(call('await callTool("a");', neverResolve, { timeoutMs: 300 })).rejects.toMatchObject({
      code: "DENO_EXECUTION_TIMEOUT",
    });
    const next = await call('console.log(await callTool("a"));', async () => {
      for (const answer of pendingResolvers) answer('"stale"');
      return '"fresh"';
    });
    expect(next.stdout).toBe("fresh\n");
  });

  test("a handler can run a direct job, with one slot", async () => {
    const { call, run, scheduler } = createAgentFixture({ maxConcurrentRuns: 1 });
    const runNestedJob = async (_: string, args: string) =>
      (await run({ script: `console.log(${args} * 2)` })).stdout.trim();
    const script = 'console.log(await Promise.all([1, 2].map((n) => callTool("double", n))));';
    const results = await Promise.all(["t", "u"].map((threadId) => call(script, runNestedJob, { threadId })));
    expect(results.map(({ stdout }) => stdout)).toEqual(["[ 2, 4 ]\n", "[ 2, 4 ]\n"]);
    expect(await scheduler.getStats({})).toMatchObject({ completed: 6, running: 0, queued: 0 });
  });
});

test("a handler's direct job is not refused for a full queue while an overflow slot is free", async () => {
  const { run } = createPoolFixture({}, { maxConcurrentRuns: 1, maxQueuedRuns: 1 });
  const callTool = async () => (await run({ script: "console.log(1)" })).stdout.trim();
  const script = `${IMPORT} console.log(await callTool("one"));`;
  const results = await Promise.all(
    ["t", "u"].map((threadId) => run({ kind: "agent", threadId, script }, { callTool })),
  );
  expect(results.map(({ stdout }) => stdout)).toEqual(["1\n", "1\n"]);
});

test("a direct run has no tools", async () => {
  const script = `${IMPORT} await callTool("a").catch((error) => console.log(error.code));`;
  expect((await createPoolFixture().run({ script }, { callTool: echo })).stdout).toBe("TOOL_NOT_FOUND\n");
});
