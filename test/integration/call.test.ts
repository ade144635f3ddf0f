import { describe, expect, test, vi } from "vitest";
import { createTestWorkspace } from "../support/client.ts";

describe.each(["on", "off"])("with checkpoints %s", (checkpoint) => {
  const openWorkspace = async () => {
    vi.stubEnv("PEDELEC_CHECKPOINT", checkpoint);
    return (await createTestWorkspace()).workspace;
  };

  test("timers do not hold a call that has its value, and file operations do", async () => {
    const workspace = await openWorkspace();
    const options = { timeoutMs: 30_000 };
    for (const timer of [
      "setTimeout(() => {}, 1e9)",
      "setInterval(() => {}, 1)",
      "(function repeat() { setTimeout(repeat); })()",
      "AbortSignal.timeout(1e9).onabort = () => {}",
      'process.getBuiltinModule("timers/promises").setTimeout(1e9)',
    ]) {
      const script = `export default async () => { ${timer}; await new Promise((resolve) => setTimeout(resolve)); return 1; }`;
      expect(await workspace.call(script, undefined, options)).toBe(1);
      for (const _ of [1, 2]) expect(await workspace.call(script, undefined, { ...options, reuse: true })).toBe(1);
    }
    const writing = `import { createWriteStream } from "node:fs";
      export default () => {
        setTimeout(() => {}, 1e9);
        Deno.writeTextFile("a", "a").then(() => createWriteStream("b").end("b".repeat(1e6)));
      }`;
    await workspace.call(writing, undefined, options);
    expect(await workspace.readFile("b")).toHaveLength(1e6);
  });

  test.for([
    [
      "a MessagePort",
      "const { port1, port2 } = new MessageChannel(); globalThis.peer = port2; port1.onmessage = () => {}",
    ],
    [
      "busy MessagePorts",
      "const { port1, port2 } = new MessageChannel(); port1.onmessage = () => port2.postMessage(0); port2.postMessage(0)",
    ],
    ["a node: MessagePort", 'new threads.MessageChannel().port1.on("message", () => {})'],
    ["a BroadcastChannel", 'new BroadcastChannel("a").onmessage = () => {}; new threads.BroadcastChannel("b")'],
    ["a Web Worker", 'new Worker("data:text/javascript,onmessage = () => {}", { type: "module" })'],
    ["a worker thread", 'new threads.Worker("setInterval(() => {}, 1000)", { eval: true })'],
    ["a file watcher", '(async () => { for await (const _ of Deno.watchFs(".")); })(); fs.watch(".", () => {})'],
  ])("%s does not hold a call that has its value", async ([, statements]) => {
    const workspace = await openWorkspace();
    const script = `import fs from "node:fs"; import threads from "node:worker_threads";
      export default () => { ${statements}; Deno.writeTextFile("a", "a").then(() => Deno.writeTextFile("b", "b")); return 1; }`;
    for (const reuse of [false, true]) expect(await workspace.call(script, 0, { timeoutMs: 20_000, reuse })).toBe(1);
    expect(await workspace.readFile("b")).toBe("b");
  });

  test("a reused instance keeps its ports and watchers working, and is discarded with a running Worker", async () => {
    const workspace = await openWorkspace();
    const script = `const { port1, port2 } = new MessageChannel();
      const watcher = Deno.watchFs(".");
      let callCount = 0;
      export default async (workerState) => {
        await new Promise((resolve) => { port1.onmessage = resolve; port2.postMessage(0); });
        Deno.writeTextFileSync("a", "a");
        await watcher.next();
        const worker = workerState && new Worker("data:text/javascript,onmessage = () => {}", { type: "module" });
        if (workerState === "terminated") worker.terminate();
        return ++callCount;
      }`;
    const callCounts = [];
    for (const workerState of ["", "terminated", "running", ""])
      callCounts.push(await workspace.call(script, workerState, { reuse: true }));
    expect(callCounts).toEqual([1, 2, 3, 1]);
  });

  test("a call returns its value after the script has replaced the methods of typed arrays", async () => {
    const workspace = await openWorkspace();
    const script = `export default (input) => {
      const prototype = Object.getPrototypeOf(Uint8Array.prototype);
      for (const name of ["subarray", "byteLength", "length", "buffer", "constructor"]) {
        Object.defineProperty(prototype, name, { get() { throw new Error(name); } });
      }
      return input;
    }`;
    for (const input of [1, 2]) expect(await workspace.call(script, input, { reuse: true })).toBe(input);
  });

  test("a run that exits while its Web Workers are busy keeps its output and exit code", async () => {
    const workspace = await openWorkspace();
    const source = "postMessage(0); setInterval(() => postMessage(new Uint8Array(4096))); onmessage = () => {}";
    const script = `const workers = [1, 2].map(() => new Worker("data:text/javascript,${source}", { type: "module" }));
      await Promise.all(workers.map((worker) => new Promise((resolve) => { worker.onmessage = resolve; })));
      for (const worker of workers) for (let count = 0; count < 100; count++) worker.postMessage("a".repeat(4096));
      workers[0].terminate(); console.log("done"); Deno.exit(3);`;
    for (let count = 0; count < (checkpoint === "on" ? 12 : 2); count++) {
      expect(await workspace.run(script)).toMatchObject({ exitCode: 3, stdout: "done\n", stderr: "" });
    }
  });

  test("the heap stays intact over runs whose worker threads end, which makes Deno trim it", async () => {
    const workspace = await openWorkspace();
    const script = `import { once } from "node:events"; import { Worker } from "node:worker_threads";
      await once(new Worker("", { eval: true }), "exit");
      await new Promise((resolve) => setTimeout(resolve, 20));
      console.log(Array.from({ length: 64 }, () => new Uint8Array(2 ** 17)).length);`;
    for (let count = 0; count < (checkpoint === "on" ? 12 : 2); count++) {
      expect(await workspace.run(script)).toMatchObject({ exitCode: 0, stdout: "64\n", stderr: "" });
    }
  });

  test("a failed call has the details of what was thrown", async () => {
    const workspace = await openWorkspace();
    const getError = (body) => workspace.call(`export default () => { ${body} }`).catch(({ details }) => details.error);
    const properties = "{ status: 404, nested: { a: [1] }, big: 1n, long: 'x'.repeat(1e5), get bad() { throw 1; } }";
    expect(
      await getError(
        `throw Object.defineProperties(new RangeError("no"), Object.getOwnPropertyDescriptors(${properties}))`,
      ),
    ).toEqual({
      name: "RangeError",
      message: "no",
      stack: expect.stringMatching(/^RangeError: no\n {4}at .*\$deno\$stdin\.mts:1:/),
      status: 404,
      nested: { a: [1] },
    });
    const chain = 'new Error("a", { cause: new DOMException("b", { name: "TimeoutError", cause: { id: 1 } }) })';
    expect(await getError(`throw ${chain}`)).toMatchObject({
      message: "a",
      cause: { name: "TimeoutError", message: "b", stack: expect.any(String), cause: { id: 1 } },
    });
    expect(await getError('const error = new Error("a"); throw Object.assign(error, { cause: error })')).toMatchObject({
      cause: { cause: { message: "a" } },
    });
    expect(await getError('throw "text"')).toEqual({ name: "Error", message: "text", stack: "" });
    expect(await getError("throw { code: 7 }")).toEqual({ name: "Error", message: "", stack: "", code: 7 });
  });

  test("dates and numbers follow the host's time zone and locale, which a script cannot read as variables", async () => {
    vi.stubEnv("TZ", "Asia/Tokyo");
    vi.stubEnv("LANG", "de_DE.UTF-8");
    vi.stubEnv("LC_ALL", undefined);
    const workspace = await openWorkspace();
    const script = "export default () => [new Date(0).getHours(), (1234.5).toLocaleString(), Deno.env.toObject()]";
    expect(await workspace.call(script)).toEqual([9, "1.234,5", {}]);
  });
});
