import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { checkScript } from "../../../src/modules/check/check.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

vi.setConfig({ testTimeout: 180_000 });

test("checks against Deno, node:, modules and the Workspace, and nothing else", () => {
  const workspace = createTempDirectory({
    "a.ts": "export const a = 1;",
    "b.json": '{"b":2}',
    "home/s.ts": "export {};",
  });
  symlinkSync(join(createTempDirectory({ "s.ts": "export {};" }), "s.ts"), join(workspace, "symlink.ts"));
  const modules = [{ name: "m", types: "export function f(n: number): string;" }];
  const listDiagnostics = (script: string) =>
    checkScript({ workspace, stateDirectory: join(workspace, "home"), script, modules });
  expect(
    listDiagnostics(`import { a } from "./a.ts"; import j from "./b.json" with { type: "json" };
import { f } from "m"; import { join } from "node:path"; declare global { var leak: 1 }
console.log(join(f(a + j.b), await Deno.readTextFile(new URL(import.meta.url))), await new Response("").text());`),
  ).toEqual([]);
  expect(listDiagnostics('import { f } from "m";\nf("1");')).toMatchObject([{ line: 2, column: 3, code: 2345 }]);
  expect(listDiagnostics("leak;")).toMatchObject([{ code: 2304 }]);
  const outside = join(createTempDirectory({ "g.d.ts": "declare const external: 1;" }), "g.d.ts");
  const getCodesWithReference = (path) =>
    listDiagnostics(`/// <reference path="${path}" />\nexternal;`).map(({ code }) => code);
  expect(getCodesWithReference(outside)).toContain(2304);
  writeFileSync(join(workspace, "g.d.ts"), "declare const external: 1;");
  expect(getCodesWithReference("./g.d.ts")).toEqual([]);
  for (const path of ["./symlink.ts", "./home/s.ts"]) {
    expect(listDiagnostics(`export * from "${path}";`)).toMatchObject([{ code: 2307 }]);
  }
});

test("web globals have Deno's types, which Node's modules accept", () => {
  const workspace = createTempDirectory();
  const listDiagnostics = (script: string) =>
    checkScript({ workspace, stateDirectory: createTempDirectory(), script, modules: [] });
  expect(
    listDiagnostics(`import { Readable, Writable } from "node:stream";
new EventTarget().addEventListener("a", (event: Event) => event.type);
Readable.fromWeb(new Blob([]).stream()).pipe(Writable.fromWeb(Deno.stdout.writable));
setTimeout(() => {}).unref();`),
  ).toEqual([]);
  expect(listDiagnostics('new Request("a", { dispatcher: undefined });')).toHaveLength(1);
});

test("a check that is cancelled, times out or fails is reported, and the next one works", async () => {
  const { pedelec, workspace } = await createTestWorkspace();
  const records = [];
  pedelec.onRun((record) => records.push(record));
  const run = (script, options = {}) => workspace.run(script, { check: true, ...options });
  // Each line creates and filters a union of 90,000 strings.
  const lines = Array.from(
    { length: 2000 },
    (_, i) => `type T${i} = Exclude<\`${i}\${D}\${D}\${D}\${D}\${Exclude<D, 0>}\`, "">;`,
  );
  const slowScript = `type D = 0|1|2|3|4|5|6|7|8|9;\n${lines.join("\n")}`;
  const controller = new AbortController();
  const cancelled = run(slowScript, { signal: controller.signal });
  await setImmediate();
  controller.abort();
  await expect(cancelled).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
  await expect(run(slowScript, { timeoutMs: 200 })).rejects.toThrow("type check was stopped after 200 ms");
  await expect(run("const n: number = '';")).rejects.toThrow(":1:7: TS2322");
  expect((await run("console.log(1)")).stdout).toBe("1\n");
  expect(records.map(({ errorCode, exitCode }) => errorCode ?? exitCode)).toEqual([
    "DENO_EXECUTION_CANCELLED",
    "DENO_EXECUTION_TIMEOUT",
    "TYPE_CHECK_FAILED",
    0,
  ]);
});
