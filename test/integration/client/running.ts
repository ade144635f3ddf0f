import { describe, expect, onTestFinished, test, vi } from "vitest";
import { PedelecError } from "../../../src/index.ts";
import { type ClientFactory, holdRun, openWorkspaceWith } from "./harness.ts";

export function describeRunSuite(createClient: ClientFactory): void {
  describe("run", () => {
    test("runs TypeScript in the Workspace, and resolves whatever the exit code", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {
        "data.json": "[1,2]",
        "lib.ts": "export const n: number = 5;",
      });
      const result = await workspace.run(`
        import { n } from "./lib.ts";
        const data: number[] = JSON.parse(await Deno.readTextFile("data.json"));
        console.log(data.length + n);
        console.error("é");
        Deno.exit(3);`);
      expect(result).toEqual({
        exitCode: 3,
        stdout: "7\n",
        stderr: "é\n",
        stdoutTruncated: false,
        stderrTruncated: false,
        stdoutBytes: 2,
        stderrBytes: 3,
        runId: expect.any(String),
        queuedMs: expect.any(Number),
        durationMs: expect.any(Number),
        cpuTimeMs: expect.any(Number),
        peakMemoryMb: expect.any(Number),
      });
    });

    test.for([
      ["DENO_EXECUTION_CPU_LIMIT", { cpuTimeoutMs: 50 }, "for (;;);"],
      ["DENO_EXECUTION_WRITE_LIMIT", { maxWriteMb: 1 }, `Deno.writeFileSync("data", new Uint8Array(2 ** 21));`],
    ] as const)("rejects with %s past an option or a limit, and records the usage", async ([code, limits, script]) => {
      for (const [clientOptions, runOptions] of [
        [{ limits }, {}],
        [{}, limits],
      ]) {
        const { pedelec, workspace } = await openWorkspaceWith(createClient, {}, clientOptions);
        const error = await workspace.run(script, runOptions).catch((error) => error);
        expect(error).toMatchObject({ code, details: limits });
        expect(error.details.cpuTimeMs).toBeGreaterThan(0);
        expect(error.details.peakMemoryMb).toBeGreaterThan(0);
        const recorded = new Promise((resolve) => pedelec.onRun((record) => record.exitCode === 0 && resolve(record)));
        const { cpuTimeMs, peakMemoryMb } = await workspace.run("", { cpuTimeoutMs: 10_000 });
        expect(await recorded).toMatchObject({ cpuTimeMs, peakMemoryMb });
      }
    });

    test("accepts reuse: true in a call, with or without input, and reuse: false in a run", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const script = "export default (value = 0) => value + 1";
      expect(await workspace.call(script, 1, { reuse: true })).toBe(2);
      expect(await workspace.call(script, undefined, { reuse: true })).toBe(1);
      const sharedOptions = { reuse: false, dedicated: true };
      expect((await workspace.run("console.log(1)", sharedOptions)).stdout).toBe("1\n");
    });

    test("passes args as they were at the call", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const args = ["--allow-all", "", "a b"];
      const result = workspace.run("console.log(JSON.stringify(Deno.args))", { args });
      args.length = 0;
      expect(JSON.parse((await result).stdout)).toEqual(["--allow-all", "", "a b"]);
    });

    test("takes its limits from the client, unless it has its own", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { limits: { maxOutputBytes: 4 } });
      const script = `console.log("abcdefg")`;
      expect(await workspace.run(script)).toMatchObject({ stdout: "abcd", stdoutTruncated: true, stdoutBytes: 8 });
      expect(await workspace.run(script, { maxOutputBytes: 2 })).toMatchObject({ stdout: "ab" });
    });

    test("stops at its timeout, but not at once for one too long for a timer", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      await expect(workspace.run("for (;;);", { timeoutMs: 50 })).rejects.toMatchObject({
        code: "DENO_EXECUTION_TIMEOUT",
      });
      const maximumTimeouts = { timeoutMs: Number.MAX_SAFE_INTEGER, queueTimeoutMs: 2 ** 31 };
      expect(await workspace.run("setTimeout(() => console.log(1), 50)", maximumTimeouts)).toMatchObject({
        stdout: "1\n",
      });
    });

    test("stops waiting for a slot at queueTimeoutMs", async () => {
      const { workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      await holdRun(workspace);
      await expect(workspace.run("", { queueTimeoutMs: 20 })).rejects.toMatchObject({ code: "QUEUE_TIMEOUT" });
    });
  });
}

export function describeCallSuite(createClient: ClientFactory): void {
  describe("call", () => {
    test("passes JSON in and out, apart from what is logged", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const echo = `export default async (input: unknown) => { console.log("noise"); return input; }`;
      for (const input of [{ text: '`${"\\\n\u2028😀', list: [1, null] }, null, 0, "", false, undefined]) {
        expect(await workspace.call(echo, input)).toEqual(input);
      }
    });

    test("rejects when the script throws or has nothing to call", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const error = await workspace.call(`export default () => { throw new Error("boom"); }`).catch((e) => e);
      expect(error).toBeInstanceOf(PedelecError);
      expect(error).toMatchObject({ code: "SCRIPT_FAILED", message: expect.stringContaining("boom") });
      await expect(workspace.call("export const a = 1")).rejects.toMatchObject({ code: "SCRIPT_FAILED" });
    });

    test("passes JSON that is nested 100,000 deep", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const deep = "[".repeat(1e5) + "]".repeat(1e5);
      expect(JSON.stringify(await workspace.call("export default (input) => input", JSON.parse(deep)))).toBe(deep);
    });

    test("rejects input that is not JSON", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      for (const input of [1n, () => 1]) {
        await expect(workspace.call("export default () => 1", input)).rejects.toMatchObject({ code: "INVALID_INPUT" });
      }
    });
  });
}

export function describeStreamingSuite(createClient: ClientFactory): void {
  describe("streaming", () => {
    test.each([
      ["a BOM and a split emoji", [0xef, 0xbb, 0xbf, 0xf0, 0x9f, 0x98, 0x80], 100, "\uFEFF😀"],
      ["a broken last character", [0x61, 0xe2, 0x82], 100, "a\uFFFD"],
      ["a character that maxOutputBytes splits", [0x61, 0xe2, 0x82, 0xac], 3, "a"],
    ])("concatenates to the result, with %s", async (_name, bytes, maxOutputBytes, text) => {
      const { workspace } = await openWorkspaceWith(createClient);
      const streamed = { stdout: [] as string[], stderr: [] as string[] };
      const result = await workspace.run(
        `for (const byte of [${bytes}]) for (const to of [Deno.stdout, Deno.stderr]) await to.write(Uint8Array.of(byte));`,
        {
          maxOutputBytes,
          onStdout: (piece) => streamed.stdout.push(piece),
          onStderr: (piece) => streamed.stderr.push(piece),
        },
      );
      expect([streamed.stdout.join(""), streamed.stderr.join("")]).toEqual([text, text]);
      expect(result).toMatchObject({ stdout: text, stderr: text });
    });

    test("a listener that fails is logged, and affects no run", async () => {
      const logged = vi.spyOn(console, "error").mockImplementation(() => {});
      onTestFinished(() => logged.mockRestore());
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const fail = (): never => {
        throw new Error("listener");
      };
      pedelec.onRun(async () => fail());
      const results = await Promise.all([
        workspace.run("console.log(1)", { onStdout: fail }),
        workspace.run("console.log(2)"),
      ]);
      expect(results.map(({ stdout }) => stdout)).toEqual(["1\n", "2\n"]);
      await expect.poll(() => logged.mock.calls.length).toBeGreaterThanOrEqual(3);
    });
  });
}

export function describeCancellationSuite(createClient: ClientFactory): void {
  const cancelled = { code: "DENO_EXECUTION_CANCELLED" };

  describe("cancellation", () => {
    test("stops a running script, and keeps what it printed", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const controller = new AbortController();
      const { result } = await holdRun(workspace, { signal: controller.signal });
      controller.abort();
      await expect(result).rejects.toMatchObject({ ...cancelled, details: { stdout: "held\n" } });
    });

    test("a run that was cancelled before it could start has no effect", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient, {}, { maxConcurrentRuns: 1 });
      const write = `Deno.writeTextFileSync("effect", "")`;
      await expect(workspace.run(write, { signal: AbortSignal.abort() })).rejects.toMatchObject(cancelled);

      const held = await holdRun(workspace);
      const controller = new AbortController();
      const queued = workspace.run(write, { signal: controller.signal });
      await expect.poll(async () => (await pedelec.stats()).queued).toBe(1);
      controller.abort();
      await expect(queued).rejects.toMatchObject(cancelled);
      held.release();
      await workspace.run("");
      expect(await workspace.listFiles()).not.toContain("effect");
    });
  });
}
