import { describe, expect, test } from "vitest";
import type { PedelecError } from "../../../src/core/errors.ts";
import type { Job, ResourceUsage } from "../../../src/core/run.ts";
import { MAX_WEB_WORKERS } from "../../../src/workers/usage/usage-monitor.ts";
import { createPoolFixture } from "./fixture.ts";

const KEEP_ALIVE = "await new Promise(() => setInterval(() => {}, 1000));";
/** Computes until the process's own clock has advanced, so its CPU time does not depend on the machine's load. */
const burnCpu = (ms: number) =>
  `for (const start = process.cpuUsage(); ; ) {
    const { user, system } = process.cpuUsage(start);
    if (user + system >= ${ms * 1000}) break;
  }`;
const createAllocationCode = (mb: number) => `let data = new Uint8Array(${mb} * 2 ** 20).fill(1);`;
const writeFile = (byteCount: number) => `Deno.writeFileSync("data", new Uint8Array(${byteCount}));`;
const startWebWorker = (code: string) =>
  `new Worker(${JSON.stringify(`data:text/javascript,${encodeURIComponent(code)}`)}, { type: "module" })`;

async function getRejection(run: Promise<unknown>) {
  const error = (await run.catch((error) => error)) as PedelecError;
  return { code: error.code, ...(error.details as unknown as ResourceUsage) };
}

describe.for([
  { name: "a fork" },
  { name: "a dedicated fork", fields: { dedicated: true }, options: { start: "fork" } },
  { name: "a spawned worker", options: { checkpoint: "off" } },
  { name: "a reuse instance", fields: { reuse: true } },
  { name: "a spawned reuse instance", fields: { reuse: true }, options: { checkpoint: "off" } },
  { name: "Full Access", fields: { kind: "agent", threadId: "t", fullAccess: true } },
] as { name: string; fields?: Partial<Job>; options?: object }[])("in $name", ({ fields = {}, options }) => {
  /** The calls of a `reuse` instance must share their script, so each passes its code as the input. */
  const createRunner = () => {
    const { run } = createPoolFixture(options, { maxConcurrentRuns: 1 });
    const script = `export default (code) => new (async () => {}).constructor(code)();`;
    return (code: string, limits: Partial<Job> = {}) =>
      run({ ...fields, ...limits, ...(fields.reuse ? { script, input: JSON.stringify(code) } : { script: code }) });
  };

  test("usage is the run's own, and none of an earlier run's", async () => {
    const run = createRunner();
    const pause = "await new Promise((resolve) => setTimeout(resolve, 100));";
    const heavyCode = `${createAllocationCode(200)} ${burnCpu(600)} ${pause}`;
    const [heavy, light] = await Promise.all([run(heavyCode), run(pause)]);
    expect(heavy.cpuTimeMs).toBeGreaterThan(550);
    expect(heavy.peakMemoryMb).toBeGreaterThan(150);
    expect(heavy.peakMemoryMb).toBeLessThan(250);
    expect(light.cpuTimeMs).toBeLessThan(300);
    expect(light.peakMemoryMb).toBeLessThan(20);

    const [, stopped] = await Promise.all([run(heavyCode), getRejection(run(KEEP_ALIVE, { timeoutMs: 1000 }))]);
    expect(stopped.code).toBe("DENO_EXECUTION_TIMEOUT");
    expect(stopped.cpuTimeMs).toBeLessThan(300);
    expect(stopped.peakMemoryMb).toBeLessThan(20);
  });

  test("cpuTimeoutMs counts every thread, and not time spent waiting", async () => {
    const run = createRunner();
    for (const code of ["for (;;);", `${startWebWorker("for (;;);")}; ${KEEP_ALIVE}`]) {
      const stopped = await getRejection(run(code, { cpuTimeoutMs: 400 }));
      expect(stopped).toMatchObject({ code: "DENO_EXECUTION_CPU_LIMIT", cpuTimeoutMs: 400 });
      expect(stopped.cpuTimeMs).toBeGreaterThan(400);
    }
    await run(burnCpu(500));
    await run("await new Promise((resolve) => setTimeout(resolve, 500));", { cpuTimeoutMs: 400 });
  });

  test("maxWriteMb counts every thread's writes and copies", async () => {
    const run = createRunner();
    for (const code of [
      `for (;;) ${writeFile(1000)}`,
      `for (;;) await Deno.writeFile("data", new Uint8Array(2 ** 16));`,
      `${writeFile(2 ** 20)} for (;;) Deno.copyFileSync("data", "copy");`,
      `${startWebWorker(writeFile(2 ** 22))}; ${KEEP_ALIVE}`,
    ]) {
      const stopped = await getRejection(run(code, { maxWriteMb: 2 }));
      expect(stopped, code).toMatchObject({ code: "DENO_EXECUTION_WRITE_LIMIT", maxWriteMb: 2 });
    }
  });

  test("maxWriteMb counts neither output nor an earlier run's writes", async () => {
    const run = createRunner();
    const print = `for (let i = 0; i < 64; i++) console[i % 2 ? "log" : "error"]("x".repeat(2 ** 17));`;
    const answer = fields.reuse ? `return "x".repeat(2 ** 23);` : "";
    const code = `${writeFile(2 ** 20)} ${print} await new Promise((resolve) => setTimeout(resolve, 300)); ${answer}`;
    const results = await Promise.all([
      run(writeFile(2 ** 23)),
      run(code, { maxWriteMb: 1 }),
      run(code, { maxWriteMb: 1 }),
    ]);
    expect(results.map(({ exitCode }) => exitCode)).toEqual([0, 0, 0]);
  });

  test.skipIf(fields.fullAccess)("a run that ends between two samples still has its limits enforced", async () => {
    const run = createRunner();
    expect((await getRejection(run(burnCpu(3), { cpuTimeoutMs: 1 }))).code).toBe("DENO_EXECUTION_CPU_LIMIT");
    expect((await getRejection(run(writeFile(2 ** 20 + 1024), { maxWriteMb: 1 }))).code).toBe(
      "DENO_EXECUTION_WRITE_LIMIT",
    );
  });

  test("peakMemoryMb includes memory that the run has freed, and that of a run stopped for it", async () => {
    const run = createRunner();
    const hold = "await new Promise((resolve) => setTimeout(resolve, 100));";
    const code = `${createAllocationCode(100)} ${fields.fullAccess ? hold : ""} data.buffer.transfer(0);`;
    expect((await run(code)).peakMemoryMb).toBeGreaterThan(70);
    const stopped = await getRejection(run(`${createAllocationCode(300)} ${KEEP_ALIVE}`, { maxMemoryMb: 128 }));
    expect(stopped.code).toBe("DENO_EXECUTION_MEMORY_LIMIT");
    expect(stopped.peakMemoryMb).toBeGreaterThan(128);
  });
});

test("the pages that restores save are not counted as writes", async () => {
  const { run } = createPoolFixture({}, { maxConcurrentRuns: 1 });
  const runs = Array.from({ length: 200 }, () => run({ script: writeFile(2 ** 20), maxWriteMb: 1 }));
  expect(new Set((await Promise.all(runs)).map(({ exitCode }) => exitCode))).toEqual(new Set([0]));
});

test("a script's CPU clocks start with the script", async () => {
  const { run } = createPoolFixture({}, { maxConcurrentRuns: 1 });
  await run({ script: burnCpu(1000) });
  const script = `
    import { cpuUsage } from "node:process";
    const worker = ${startWebWorker("postMessage(process.cpuUsage()); close();")};
    const { data } = await new Promise((resolve) => (worker.onmessage = resolve));
    const { userCPUTime: user, systemCPUTime: system } = process.resourceUsage();
    const times = [cpuUsage(), process.cpuUsage(), process.threadCpuUsage(), { user, system }, data];
    console.log(Math.max(...times.map(({ user, system }) => user + system)) / 1000);`;
  const { stdout, cpuTimeMs } = await run({ script });
  expect(Number.parseFloat(stdout)).toBeLessThanOrEqual(cpuTimeMs);
  expect(cpuTimeMs).toBeLessThan(1000);
});

test("a run's concurrent Web Workers are limited, at any depth", async () => {
  const { run } = createPoolFixture();
  const startIdle = (count: number) =>
    `for (let i = 0; i < ${count}; i++) ${startWebWorker("setInterval(() => {}, 1000);")};`;
  const script = `${startIdle(MAX_WEB_WORKERS - 1)} ${startWebWorker(startIdle(2))};`;
  expect(await getRejection(run({ script }))).toMatchObject({
    code: "DENO_EXECUTION_CPU_LIMIT",
    maxWebWorkers: MAX_WEB_WORKERS,
  });
  const inSequence = `for (let i = 0; i < ${MAX_WEB_WORKERS + 4}; i++) {
    const worker = ${startWebWorker("postMessage(0); setInterval(() => {}, 1000);")};
    await new Promise((resolve) => (worker.onmessage = resolve));
    worker.terminate();
  }`;
  expect((await run({ script: inSequence })).exitCode).toBe(0);
});
