import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { context, type PluginBuild } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { transpileFile } from "../../../src/modules/bundler/transpile.ts";
import { EXTENSIONS, findUnambiguousFile } from "../../../src/modules/lookups.ts";
import { createTempDirectory } from "../../support/directories.ts";

const FILE_NAMES = ["a", "a.js", "a.ts", "a.tsx", "a.json", "a.js.ts", "a/index.js"];
const SPECIFIERS = ["./a", "./a.js", "./a.ts", "./a/", "./a/.", "./link.js"];

test("findUnambiguousFile agrees with esbuild, for every pair of files", async () => {
  const { promise, resolve } = Promise.withResolvers<PluginBuild>();
  const plugins = [{ name: "resolver", setup: resolve }];
  const resolver = await context({ bundle: true, platform: "node", resolveExtensions: EXTENSIONS, plugins });
  onTestFinished(() => resolver.dispose());
  let foundCount = 0;
  for (const [index, first] of FILE_NAMES.entries()) {
    for (const second of FILE_NAMES.slice(index).filter((name) => !name.startsWith(`${first}/`))) {
      const resolveDir = createTempDirectory({ [first]: "", [second]: "" });
      symlinkSync(first, join(resolveDir, "link.js"));
      for (const specifier of SPECIFIERS) {
        const path = findUnambiguousFile(specifier, resolveDir);
        if (path === undefined) continue;
        foundCount++;
        const expected = await (await promise).resolve(specifier, { kind: "import-statement", resolveDir });
        expect(path, `${specifier} with ${first} and ${second}`).toBe(expected.path);
      }
    }
  }
  expect(foundCount).toBeGreaterThan(20);
});

test("files that are transpiled together keep their own tsconfig.json and their own errors", async () => {
  const directory = createTempDirectory({
    "a/main.tsx": "<p />",
    "a/tsconfig.json": '{ "compilerOptions": { "jsxFactory": "first" } }',
    "b/main.tsx": "<p />",
    "b/tsconfig.json": '{ "compilerOptions": { "jsxFactory": "second" } }',
    "invalid.ts": "const",
  });
  const transpileAll = (...names: string[]) =>
    Promise.all(names.map((name) => transpileFile(join(directory, name)).catch(() => "rejected")));
  const expectedOutputs = [expect.stringContaining('first("p"'), expect.stringContaining('second("p"')];
  expect(await transpileAll("a/main.tsx", "b/main.tsx")).toEqual(expectedOutputs);
  expect(await transpileAll("a/main.tsx", "b/main.tsx", "invalid.ts")).toEqual([...expectedOutputs, "rejected"]);
});
