import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { bundleModule } from "../../../src/modules/bundle.ts";
import { findComponents } from "../../../src/modules/bundler/components.ts";
import { collectReachable } from "../../../src/modules/bundler/model.ts";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";

/** Bundles the first of `files`. */
function bundleFiles(files: Files) {
  return bundleModule({ name: "m", specifier: `./${Object.keys(files)[0]}`, from: createTempDirectory(files) });
}

/** Evaluates `expression` in a plain `deno run` with no permissions, with the bundle's namespace as `m`. */
async function evaluateInDeno(bundle: string, expression: string): Promise<unknown> {
  const cwd = createTempDirectory({ "m.mjs": bundle });
  writeFileSync(join(cwd, "main.mjs"), `import * as m from "./m.mjs"; console.log(JSON.stringify(${expression}));`);
  return JSON.parse(
    (await execa(getDenoPath(), ["run", "main.mjs"], { cwd, env: { DENO_DIR: join(cwd, "cache") } })).stdout,
  );
}

test("a bundle applies aliases, drops re-exported types and lists its inputs", async () => {
  const from = createTempDirectory({
    "main.ts": 'export { greet, Options } from "@/greet";',
    "lib/greet.ts": "export function greet() {} export interface Options {}",
  });
  const aliases = [{ find: "@", replacement: `${from}/lib` }];
  const { text, inputs } = await bundleModule({ name: "a", specifier: "./main.ts", from, aliases });
  expect(await evaluateInDeno(text, "[Object.keys(m), m.greet.name]")).toEqual([["greet"], "greet"]);
  expect(inputs).toEqual([`${from}/lib/greet.ts`, `${from}/main.ts`]);
  expect(text).not.toContain(from);
});

test("a CommonJS entry has the named exports of the files that it re-exports", async () => {
  const { text } = await bundleFiles({ "a.cjs": 'module.exports = require("./b.cjs");', "b.cjs": "exports.two = 2;" });
  expect(await evaluateInDeno(text, "[m.two, m.default]")).toEqual([2, { two: 2 }]);
});

test("assets are readable through fetch and Deno, with no permission", async () => {
  const { text } = await bundleFiles({
    "main.ts": `const url = new URL("./d.csv", import.meta.url);
      export default [await (await fetch(url)).text(), Deno.readTextFileSync(url)];`,
    "d.csv": "a,b",
  });
  expect(await evaluateInDeno(text, "m.default")).toEqual(["a,b", "a,b"]);
});

test("hidden files, and files outside the project or the package, are not embedded", async () => {
  const outside = join(createTempDirectory({ "key.pem": "outside-dummy" }), "key.pem");
  const read = (path: string) => `() => require("fs").readFileSync(${path})`;
  const { text } = await bundleFiles({
    "main.cjs": `module.exports = [require("p"), ${read('__dirname + "/.env"')}, ${read(JSON.stringify(outside))}, ${read('__dirname + "/a.txt"')}];`,
    "node_modules/p/index.js": `module.exports = ${read('__dirname + "/../../private.txt"')};`,
    "package.json": "{}",
    ".env": "hidden-dummy",
    "private.txt": "private-dummy",
    "a.txt": "public-dummy",
  });
  const embedded = ["outside", "hidden", "private", "public"].filter((name) => text.includes(btoa(`${name}-dummy`)));
  expect(embedded).toEqual(["public"]);
});

test.each([
  [false, ["used"]],
  [true, ["used", "unused"]],
])("with sideEffects: %s, a barrel file loads %j", async (sideEffects, expected) => {
  const { text } = await bundleFiles({
    "main.js": 'export { used } from "p";',
    "node_modules/p/package.json": JSON.stringify({ sideEffects }),
    "node_modules/p/index.js": 'export * from "./used.js"; export * from "./unused.js";',
    "node_modules/p/used.js": 'export const used = (globalThis.loaded = ["used"]);',
    "node_modules/p/unused.js": 'export const unused = loaded.push("unused");',
  });
  expect(await evaluateInDeno(text, "m.used")).toEqual(expected);
});

test("strict code stays in the bundle's text, even inside a sloppy UMD wrapper", async () => {
  const { text } = await bundleFiles({
    "a.cjs": '(function (f) { this.a = f(); })(function () { "use strict"; return require("./b.cjs") + "umd"; });',
    "b.cjs": '"use strict"; exports.b = "strict";',
  });
  expect(text).toContain('+ "umd"');
  expect(text).toContain('= "strict"');
});

test.each([
  [{ "a.cjs": '\nrequire("absent");' }, /a\.cjs:2:9: Could not resolve "absent"/],
  [{ "a.cjs": '(() => require("absent"))();' }, /Cannot find module 'absent'/],
  [{ "a.mjs": 'import { b } from "./b.mjs";', "b.mjs": "" }, /a\.mjs:1:19: "\.\/b\.mjs" does not export "b"/],
  [{ "a.cjs": 'require("./b.json");', "b.json": "{" }, /b\.json: .*JSON/],
])("a module that cannot load fails while it is prepared: %j", async (files, message) => {
  await expect(bundleFiles(files)).rejects.toThrow(message);
});

test("strongly connected components match mutual reachability, and come after their successors", () => {
  let seed = 1;
  const nextInteger = (limit: number): number => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  for (let round = 0; round < 200; round++) {
    const edges = Array.from({ length: 8 }, () => Array.from({ length: nextInteger(3) }, () => nextInteger(8)));
    const getReachable = (node: number) => collectReachable(node, (source) => edges[source]);
    const components = findComponents(0, (node) => edges[node]);
    const getIndex = (node: number) => components.findIndex((component) => component.includes(node));
    expect(components.flat().sort()).toEqual([...getReachable(0)].sort());
    for (const source of components.flat()) {
      for (const target of getReachable(source)) {
        expect(Math.sign(getIndex(source) - getIndex(target))).toBe(getReachable(target).has(source) ? 0 : 1);
      }
    }
  }
});
