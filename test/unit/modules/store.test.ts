import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createMounter } from "../../../src/modules/mounter.ts";
import { getOrBuildArtifact } from "../../../src/modules/store.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";

test("the cache returns an artifact until an input changes or the entry is corrupt", async () => {
  const [stateDirectory, from] = [createTempDirectory(), createTempDirectory({ "a.ts": "1" })];
  let buildCount = 0;
  const build = async () => ({ text: `${++buildCount}`, inputs: [`${from}/a.ts`], lookups: [] });
  const source = { name: "a", specifier: "./a.ts", from };
  const getText = async () => (await getOrBuildArtifact(stateDirectory, "bundle", source, build)).text;
  expect([await getText(), await getText()]).toEqual(["1", "1"]);
  writeFileSync(`${from}/a.ts`, "2");
  expect([await getText(), await getText()]).toEqual(["2", "2"]);
  const cacheDirectory = join(stateDirectory, "modules-v1");
  for (const name of readdirSync(cacheDirectory)) writeFileSync(join(cacheDirectory, name), "{");
  expect(await getText()).toBe("3");
});

const OLD = 'export default "version-1";';
const NEW = 'export default "version-2";';
const IMPORT_PACKAGE = 'export { default } from "p";';

function setSymlink(path: string, target: string): void {
  rmSync(path, { force: true });
  symlinkSync(target, path);
}

const CASES: [title: string, entry: string, files: Files, setVersion: (root: string, version: number) => void][] = [
  [
    "a symlink in the entry's path is repointed",
    "current/a.js",
    { "1/a.js": OLD, "2/a.js": NEW },
    (root, version) => setSymlink(`${root}/current`, `${version}`),
  ],
  [
    "pnpm upgrades a dependency",
    "a.js",
    {
      "a.js": IMPORT_PACKAGE,
      "node_modules/.pnpm/p@1/node_modules/p/index.js": OLD,
      "node_modules/.pnpm/p@2/node_modules/p/index.js": NEW,
    },
    (root, version) => setSymlink(`${root}/node_modules/p`, `.pnpm/p@${version}/node_modules/p`),
  ],
  [
    "a nearer package is installed",
    "app/a.js",
    { "app/a.js": IMPORT_PACKAGE, "node_modules/p/index.js": OLD },
    (root, version) => {
      if (version === 1) return;
      mkdirSync(`${root}/app/node_modules/p`, { recursive: true });
      writeFileSync(`${root}/app/node_modules/p/index.js`, NEW);
    },
  ],
  [
    "a package's main changes",
    "a.js",
    { "a.js": 'export { default } from "./p";', "p/1.js": OLD, "p/2.js": NEW },
    (root, version) => writeFileSync(`${root}/p/package.json`, JSON.stringify({ main: `${version}.js` })),
  ],
  [
    "a file with a preferred extension appears",
    "a.ts",
    { "a.ts": 'export { default } from "./b";', "b.js": OLD },
    (root, version) => version === 2 && writeFileSync(`${root}/b.ts`, NEW),
  ],
  [
    "a directory of modules gains a file",
    "a.cjs",
    { "a.cjs": 'exports.load = (name) => require("./plugins/" + name);', "plugins/1.js": OLD },
    (root, version) => version === 2 && writeFileSync(`${root}/plugins/2.js`, NEW),
  ],
];

test.each(CASES)("both caches resolve again when %s", async (_, entry, files, setVersion) => {
  const [root, stateDirectory] = [createTempDirectory(files), createTempDirectory()];
  const mount = createMounter(() => stateDirectory);
  setVersion(root, 1);
  const first = await mount("m", join(root, entry), false);
  expect(first.code).not.toContain("version-2");
  expect(readdirSync(join(stateDirectory, "modules-v1"))).toHaveLength(1);
  expect(await mount("m", join(root, entry), false)).toBe(first);
  setVersion(root, 2);
  expect((await mount("m", join(root, entry), false)).code).toContain("version-2");
});
