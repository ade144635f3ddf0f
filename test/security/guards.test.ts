/** The guards run in the script's own realm, and must hold however the script modifies it. */
import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import { createConfinedClient, evaluateExpressions, expectInEveryThread, KERNEL_MODES, SECRET } from "./harness.ts";

/** Returns an expression for every object that `inspect` passes to a script's getter while it formats `value`. */
const collectInspectedObjects = (value, options) => `((found) => {
  Object.defineProperty(Function.prototype, Symbol.toStringTag, { configurable: true, get() { found.push(this); } });
  try { Deno.inspect(${value}, ${options}); } finally { delete Function.prototype[Symbol.toStringTag]; }
  return found;
})([])`;

describe.each(KERNEL_MODES)("kernel %s", (kernel) => {
  async function createFixture() {
    const directory = createTempDirectory({ "holder/keep": "", "clean/keep": "" });
    symlinkSync(createTempDirectory({ a: SECRET }), join(directory, "holder/out"));
    symlinkSync("holder", join(directory, "alias"));
    symlinkSync("clean", join(directory, "harmless"));
    return { directory, workspace: await createConfinedClient(kernel)(directory) };
  }

  test("no guarded function leaks its original", async () => {
    const { workspace } = await createFixture();
    const createProbes = (guarded: string): string[] =>
      [
        `[(path) => new ${guarded}(path)]`,
        `[${guarded}.prototype?.constructor]`,
        `Reflect.ownKeys(${guarded}).map((key) => ${guarded}[key])`,
        collectInspectedObjects(guarded, "{}"),
        collectInspectedObjects(guarded, "{ showProxy: true }"),
      ].map(
        (candidates) => `Promise.allSettled(${candidates}.map(async (call) => call("holder/out/a")))
          .then((results) => results.some((result) => result.value?.size === ${SECRET.length}))`,
      );
    // The positive control: each probe gets past a guard that is a plain Proxy.
    const plainProxy = `(new Proxy(
      ((original) => Object.assign(original, { original }))(function () { return { size: ${SECRET.length} }; }),
      { apply() { throw new Error("refused"); } },
    ))`;
    await expectInEveryThread(workspace, createProbes(plainProxy), /^ok: true$/);
    const probes = ["Deno.statSync", "fs.statSync", "fsp.lstat"].flatMap(createProbes);
    await expectInEveryThread(workspace, probes, /^ok: false$/);
  });

  test("no guarded class leaks its original", async () => {
    const { workspace } = await createFixture();
    const createProbes = (wasiClass: string, watcher: string): string[] => [
      `${collectInspectedObjects(wasiClass, "{}")}.some((Class) => {
        try { return new Class({ version: "preview1", preopens: { "/": "holder" } }).wasiImport; } catch {}
      })`,
      `"close" in ((watcher) => (watcher.close(), new watcher.constructor(["holder/out"], {})))(${watcher})`,
    ];
    // The positive control: a plain Proxy, and an instance whose constructor is not hidden.
    const plainProxy = `new Proxy(class { wasiImport = {} }, { construct() { throw new Error("refused"); } })`;
    await expectInEveryThread(workspace, createProbes(plainProxy, "new (class { close() {} })()"), /^ok: true$/);
    const probes = createProbes(`require("node:wasi").WASI`, `Deno.watchFs("clean")`);
    await expectInEveryThread(workspace, probes, /^ok: false$/);
  });

  test("a watcher of one file cannot be restarted on a file outside", async () => {
    const { workspace } = await createFixture();
    const restart = `((watcher) => {
      fs.unwatchFile("clean/keep");
      const start = Object.getOwnPropertySymbols(watcher.constructor.prototype).find((key) => /Start/.test(key.description));
      watcher[start]("holder/out/a", false, 1);
    })(fs.watchFile("clean/keep", () => {}))`;
    await expectInEveryThread(workspace, [restart], /^failed: NotCapable/);
  });

  test("guarded functions keep their names, text and promisified forms", async () => {
    const { workspace } = await createFixture();
    expect(
      await evaluateExpressions(workspace, {
        shown: "[Deno.statSync, Deno.readFile, Deno.statSync.length]",
        text: "String(Deno.statSync).slice(0, 17)",
        promisified: `(await promisify(fsp.lstat)("clean")).isDirectory()`,
      }),
    ).toEqual({
      shown: "ok: [ [Function: statSync], [AsyncFunction: readFile], 1 ]",
      text: "ok: function statSync",
      promisified: "ok: true",
    });
  });

  test("a replaced iterator hides no symlink from the validation of a move", async () => {
    const { workspace, directory } = await createFixture();
    const move = `((methods, { next } = methods) => {
      methods.next = function () { const step = next.call(this); return step.value?.isSymlink ? { done: true } : step; };
      try { Deno.renameSync("holder", "moved"); } finally { methods.next = next; }
    })(Object.getPrototypeOf([].values()))`;
    await expectInEveryThread(workspace, [move], /^failed: NotCapable/);
    expect(readdirSync(directory)).not.toContain("moved");
  });

  // Otherwise "moved/out" could be validated while it is missing, and used once it resolves outside.
  test("a symlink to a directory that contains a symlink to the outside cannot be moved", async () => {
    const { workspace } = await createFixture();
    const moves = ["Deno.renameSync", "fs.linkSync", "fsp.rename"].map((call) => `${call}("alias", "moved")`);
    await expectInEveryThread(workspace, moves, /^failed: NotCapable/);
    expect(await evaluateExpressions(workspace, { other: `Deno.rename("harmless", "moved")` })).toEqual({
      other: "ok: undefined",
    });
  });
});
