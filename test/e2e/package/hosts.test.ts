import { symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { build } from "esbuild";
import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

const APPLICATION = `
  import { Pedelec } from "pedelec-runtime";
  new Pedelec({ home: "state" })
    .openWorkspace("data")
    .then((workspace) => workspace.run("console.log(6 * 7)"))
    .then(({ stdout }) => console.log(stdout.trim()), ({ code, message }) => console.log(code, message));`;

function createProject(files: Record<string, string> = {}): string {
  const root = createTempDirectory({ "app.mjs": APPLICATION, "data/.keep": "", "node_modules/.keep": "", ...files });
  symlinkSync(resolve("."), join(root, "node_modules/pedelec-runtime"));
  return root;
}

test.each([
  ["esm", "out.mjs"],
  ["cjs", "out.cjs"],
] as const)("a host bundled as %s is told to make the package external, which works", async (format, outfile) => {
  const cwd = createProject();
  const runBundle = async (external: string[]) => {
    const options = { bundle: true, platform: "node", logLevel: "silent", format, outfile, external } as const;
    await build({ ...options, absWorkingDir: cwd, entryPoints: ["app.mjs"] });
    return execa(process.execPath, [outfile], { cwd, reject: false });
  };
  expect((await runBundle([])).stderr).toMatch(/Error: pedelec-runtime cannot be bundled.*--external:pedelec-runtime/);
  expect((await runBundle(["pedelec-runtime"])).stdout).toBe("42");
});

const HIDE_LOADER = `
  const fs = require("node:fs"), { existsSync } = fs;
  fs.existsSync = (path) => !String(path).includes("ld-linux") && existsSync(path);
  require("node:module").syncBuiltinESMExports();`;

test.runIf(process.platform === "linux").each([
  ["musl", `${HIDE_LOADER} process.report.getReport = () => ({ header: {} });`, "this system uses musl"],
  ["no glibc loader", HIDE_LOADER, "dynamic loader"],
  ["another processor", 'Object.defineProperty(process, "arch", { value: "s390x" });', "no build for linux on s390x"],
])("a simulated system with %s gets the cause", async (_, preload, cause) => {
  const cwd = createProject({ "preload.cjs": preload });
  const { stdout } = await execa(process.execPath, ["--require", "./preload.cjs", "app.mjs"], { cwd });
  expect(stdout).toMatch(new RegExp(`^DENO_RUNTIME_UNAVAILABLE .*${cause}`));
});
