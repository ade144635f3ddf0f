import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createPoolFixture } from "../../unit/workers/fixture.ts";

const maxMemoryMb = 128;
const SLEEP = "await new Promise((resolve) => setTimeout(resolve, 60));";
const createAllocationScript = (count: number, bytes: number) =>
  `let all = []; for (let i = 0; i < ${count}; i++) all.push(new Uint8Array(${bytes}).fill(1));`;
const KEEP_ALIVE = "setInterval(() => all, 1000);";

test.each([
  ["buffers", createAllocationScript(20, 2 ** 24) + KEEP_ALIVE],
  ["Wasm", `const all = new WebAssembly.Memory({ initial: 5000 }); new Uint8Array(all.buffer).fill(1); ${KEEP_ALIVE}`],
  ["plain objects", "for (const all = []; ; ) all.push({ n: all.length, list: [1, 2, 3] });"],
  ["a Web Worker's buffers", `new Worker(import.meta.resolve("./buffers.js"), { type: "module" });`],
  ["a Web Worker's objects", `new Worker(import.meta.resolve("./objects.js"), { type: "module" });`],
])("%s count towards the limit, and other runs continue", async (_, script) => {
  const { run, getPid, workspace } = createPoolFixture();
  writeFileSync(join(workspace, "buffers.js"), createAllocationScript(20, 2 ** 24) + KEEP_ALIVE);
  writeFileSync(join(workspace, "objects.js"), "for (const all = []; ; ) all.push({ list: [all.length] });");
  await getPid({ maxMemoryMb });
  const outcome = run({ script, maxMemoryMb, timeoutMs: 20_000 }).catch((error) => error);
  await Promise.all(Array.from({ length: 10 }, () => getPid({ maxMemoryMb })));
  expect(await outcome).toMatchObject({ code: "DENO_EXECUTION_MEMORY_LIMIT", details: { maxMemoryMb } });
  await getPid({ maxMemoryMb });
});

test.each([
  ["one buffer", createAllocationScript(1, 100 * 2 ** 20)],
  ["small buffers", createAllocationScript(3200, 2 ** 15)],
  ["less than a restore frees", createAllocationScript(1, 28 * 2 ** 20)],
])("what a run left does not count against the next: %s", async (_, script) => {
  const { run } = createPoolFixture();
  for (let round = 0; round < 3; round++) {
    for (const body of [script, createAllocationScript(1, 100 * 2 ** 20)]) {
      expect((await run({ script: `${body} ${SLEEP} all = null;`, maxMemoryMb })).exitCode).toBe(0);
    }
  }
});

test.each([
  ["objects", "Array.from({ length: 21_845 }, (_, index) => ({ a: index, b: index }))"],
  ["arrays", "new Array(2 ** 17).fill(0.5)"],
  ["buffers", "new Uint8Array(2 ** 20).fill(1)"],
])("garbage does not count towards the limit: %s", async (_, oneMebibyte) => {
  const script = `const all = []; for (let i = 0; i < 400; i++) all[i % 80] = ${oneMebibyte};`;
  for (const checkpoint of ["on", "off"] as const) {
    expect((await createPoolFixture({ checkpoint }).run({ script, maxMemoryMb })).exitCode).toBe(0);
  }
});
