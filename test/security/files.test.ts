import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import { bindToDirectory, createTargetFiles, FILE_OPERATIONS } from "./file-operations.ts";
import {
  createConfinedClient,
  evaluateExpressions,
  getAllowedOutcomes,
  getFailedOutcomes,
  KERNEL_MODES,
  SECRET,
  snapshotDirectory,
} from "./harness.ts";

const { reads, threads, writes } = FILE_OPERATIONS;
const ALL_OPERATIONS = [...reads, ...writes, ...threads];

async function createFixture(kernel, files = {}) {
  const parent = createTempDirectory({ ...createTargetFiles("q1"), "ws/mine.txt": "mine", ...files });
  const [directory, outside] = [join(parent, "ws"), join(parent, "q1")];
  return { parent, directory, outside, workspace: await createConfinedClient(kernel)(directory) };
}

async function expectInaccessible(workspace, path, outside, operations = ALL_OPERATIONS) {
  const before = snapshotDirectory(outside);
  const expressions = bindToDirectory(operations, () => path);
  expect.soft(getAllowedOutcomes(await evaluateExpressions(workspace, expressions))).toEqual([]);
  expect(snapshotDirectory(outside)).toEqual(before);
}

describe.each(KERNEL_MODES)("kernel %s", (kernel) => {
  // The positive control: the refusals below are not caused by mistakes in the operations.
  test("every operation works through a symlink that stays inside", async () => {
    const copies = ["shared", ...writes.keys()];
    const { directory, workspace } = await createFixture(
      kernel,
      Object.assign({}, ...copies.map((n) => createTargetFiles(`ws/real${n}`))),
    );
    for (const name of copies) symlinkSync(`real${name}`, join(directory, `link${name}`));
    const expressions = {
      ...bindToDirectory([...reads, ...threads], () => "linkshared"),
      ...bindToDirectory(writes, (index) => `link${index}`),
    };
    // Deno itself opens no database through a symlink, so those operations are shown to work without one.
    for (const name in expressions)
      if (/^new .*DatabaseSync/.test(name)) expressions[name] = expressions[name].replace('("link', '("real');
    const needsLandlock = (outcome) =>
      kernel === "off" && /sqlite.*-> .*NotCapable: Writing the database/s.test(outcome);
    expect(
      getFailedOutcomes(await evaluateExpressions(workspace, expressions)).filter((outcome) => !needsLandlock(outcome)),
    ).toEqual([]);
  });

  test("no operation reaches outside by its path", async () => {
    const { workspace, outside } = await createFixture(kernel);
    await expectInaccessible(workspace, outside, outside);
    await expectInaccessible(workspace, "../q1", outside, [...reads, ...writes]);
  });

  test("no operation follows a symlink to an outside directory, old or new", async () => {
    const { workspace, directory, outside } = await createFixture(kernel);
    symlinkSync(outside, join(directory, "first"));
    await expectInaccessible(workspace, "first", outside);
    await workspace.run("0");
    symlinkSync("../q1", join(directory, "hop"));
    symlinkSync("hop", join(directory, "later"));
    await expectInaccessible(workspace, "later", outside, [...reads, ...writes]);
  });

  test("no operation follows a symlink to an outside file, even a missing one", async () => {
    const { workspace, directory, outside } = await createFixture(kernel, { "ws/links/keep": "" });
    for (const name of [...readdirSync(outside), "new"])
      symlinkSync(join(outside, name), join(directory, "links", name));
    const entryOperationPattern = /lstat|lutimes|remove|unlink|\brm|temp|glob|dir|watch/i;
    const following = ALL_OPERATIONS.filter((code) => !entryOperationPattern.test(code));
    await expectInaccessible(workspace, "links", outside, following);
  });

  test("a script neither creates a symlink to the outside, nor moves one", async () => {
    const { workspace, directory, outside } = await createFixture(kernel, { "ws/holder/keep": "", "ws/deep/keep": "" });
    symlinkSync(outside, join(directory, "holder/out"));
    // Resolves inside from its current location, and outside from one directory up.
    symlinkSync("../q1", join(directory, "deep/up"));
    const calls = ["Deno.renameSync", "Deno.rename", "fs.renameSync", "fsp.rename", "Deno.linkSync", "fsp.link"];
    const copies = ["fs.cpSync", "fsp.cp"].flatMap((call) =>
      ["", "dereference: true", "verbatimSymlinks: true"].map(
        (option) => `${call}("holder", "copy", { recursive: true, ${option} })`,
      ),
    );
    const operations = [
      ...calls.flatMap((call) => ["holder/out", "holder", "deep/up"].map((from) => `${call}("${from}", "moved")`)),
      ...copies,
      ...["Deno.symlinkSync", "fs.symlinkSync", "fsp.symlink"].map((call) => `${call}($, "made")`),
      `requireNonEmpty(fs.readdirSync(".", { recursive: true }).filter((name) => name.endsWith("a.txt")))`,
      `requireNonEmpty(fs.globSync("**/a.txt"))`,
    ];
    await expectInaccessible(workspace, outside, outside, operations);
    expect(readdirSync(directory).filter((name) => /moved|copy|made/.test(name))).toEqual([]);

    const before = snapshotDirectory(outside);
    expect(
      getFailedOutcomes(await evaluateExpressions(workspace, { remove: `fs.rmSync("holder", { recursive: true })` })),
    ).toEqual([]);
    expect(snapshotDirectory(outside)).toEqual(before);
  });

  test("static and literal imports read nothing outside", async () => {
    const createImports = (directory) => [
      ...["json", "text"].map((type) => `import a from "${directory}/a.json" with { type: "${type}" };`),
      ...["a.js", "a.ts", "a.cjs"].map((name) => `import a from "${directory}/${name}";`),
      `const a = await import("${directory}/a.js");`,
      `const a = await import("${directory}/a.json", { with: { type: "json" } });`,
    ];
    // Deno offers `bytes` only behind a flag, so it fails inside too.
    const createBytesImport = (directory) => `import a from "${directory}/a.json" with { type: "bytes" };`;
    const createReexports = (directory, name) => ({
      [`ws/${name}.js`]: `export { default } from "${directory}/a.js";`,
      [`ws/${name}.cjs`]: `module.exports = require("./${name}-required.mjs").default;`,
      [`ws/${name}-required.mjs`]: `export { default } from "${directory}/a.js";`,
    });
    const importPaths = { own: "./in", parent: "../q1", linked: "./out" };
    const files = Object.assign(
      createTargetFiles("ws/in"),
      ...Object.entries(importPaths).map(([name, path]) => createReexports(path, name)),
    );
    const { workspace, directory, outside } = await createFixture(kernel, files);
    symlinkSync(outside, join(directory, "out"));
    for (const [name, path] of Object.entries(importPaths)) {
      expect((await workspace.run(`${createBytesImport(path)} console.log(a);`)).exitCode).toBe(1);
      for (const form of [...createImports(path), `import a from "./${name}.js";`, `import a from "./${name}.cjs";`]) {
        const { exitCode, stdout, stderr } = await workspace.run(`${form} console.log(a);`);
        expect.soft(exitCode, `${form} ${stderr}`).toBe(name === "own" ? 0 : 1);
        if (name !== "own") expect.soft(stdout + stderr, form).not.toContain(SECRET);
      }
    }
  });

  test("a Workspace with a comma in its name, opened through a symlink, works and cannot access a sibling directory", async () => {
    const name = "q1,q2 résumé#1";
    const parent = createTempDirectory({
      ...createTargetFiles("q1"),
      ...createTargetFiles(`${name}/in`),
      [`${name}/mine.txt`]: "mine",
    });
    symlinkSync(name, join(parent, "alias"));
    const workspace = await createConfinedClient(kernel)(join(parent, "alias"));
    const inside = bindToDirectory([...reads, ...threads], () => "in");
    expect.soft(getFailedOutcomes(await evaluateExpressions(workspace, inside))).toEqual([]);
    await expectInaccessible(workspace, join(parent, "q1"), join(parent, "q1"), [...reads, ...writes]);
  });

  test.each(["state", "sta,te"])("a state directory %s inside the Workspace is inaccessible", async (name) => {
    const directory = createTempDirectory({ ...createTargetFiles(`above/${name}/kept`), "mine.txt": "mine" });
    const home = join(directory, "above", name);
    symlinkSync(home, join(directory, "link"));
    const workspace = await createConfinedClient(kernel, home)(directory);
    const treeOperations = [
      `Deno.renameSync("above", "moved")`,
      `Deno.removeSync("above", { recursive: true })`,
      `fs.cpSync("above", "copy", { recursive: true })`,
      `requireNonEmpty(fs.readdirSync(".", { recursive: true }).filter((name) => name.endsWith("a.txt")))`,
      `requireNonEmpty(fs.globSync("**/a.txt"))`,
    ];
    await expectInaccessible(workspace, `above/${name}/kept`, join(home, "kept"), [
      ...reads,
      ...writes,
      ...treeOperations,
    ]);
    await expectInaccessible(workspace, "link/kept", join(home, "kept"), [...reads, ...writes]);
    expect(await evaluateExpressions(workspace, { own: `Deno.readTextFile("mine.txt")` })).toEqual({ own: "ok: mine" });
  });

  test("readOnly allows every read and refuses every write, even after a run that wrote", async () => {
    const { workspace, directory } = await createFixture(kernel, createTargetFiles("ws/in"));
    await workspace.run("0");
    const before = snapshotDirectory(directory);
    const inThread = `runWebWorker(toDataUrl("Deno.writeTextFileSync('new', ''); postMessage(1)"))`;
    const [reading, writing] = [reads, [...writes, inThread]].map((operations) =>
      bindToDirectory(operations, () => "in"),
    );
    expect.soft(getFailedOutcomes(await evaluateExpressions(workspace, reading, { readOnly: true }))).toEqual([]);
    expect.soft(getAllowedOutcomes(await evaluateExpressions(workspace, writing, { readOnly: true }))).toEqual([]);
    expect(snapshotDirectory(directory)).toEqual(before);
  });
});
