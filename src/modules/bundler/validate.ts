import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { getDenoPath } from "../../workers/process/deno-binary.ts";
import { describeUnresolved, formatPosition, type Linker } from "./link.ts";
import { ADDON_ERROR_CODE, collectReachable, type FileNode, SourceError } from "./model.ts";

const MAX_REPORTED_ERRORS = 5;
const TRIAL_TIMEOUT_MS = 20_000;
const TRIAL_SCRIPT = `import("./bundle.mjs").then(() => undefined, (error) => {
  Deno.stdout.writeSync(new TextEncoder().encode("\\0" + JSON.stringify({ code: error?.code, message: String(error?.message ?? error) })));
}).then(() => Deno.exit());`;

function isAddon(node: FileNode | undefined): boolean {
  return node?.error?.code === ADDON_ERROR_CODE;
}

/** Throws if a file that is loaded whenever `entry` is cannot work. An error anywhere else is thrown on use, as in Node. */
export function assertLoadable(entry: FileNode, linker: Linker, baseDirectory: string): void {
  const eagerFiles = collectReachable(entry, (node) => [
    ...linker.link(node).dependencies,
    ...node.requests.flatMap(({ kind, isEager, target }) => (kind === "require-call" && isEager ? (target ?? []) : [])),
  ]);
  const errors = [...eagerFiles].flatMap((node) => {
    const messages = node.requests.flatMap((request) => {
      const { target, specifier, isEager, isOptional, kind } = request;
      if (isAddon(target) && !isOptional) {
        return `${formatPosition(request)}"${specifier}" loads a native addon, which a confined script cannot do`;
      }
      return kind === "require-call" && isEager && !target ? describeUnresolved(request) : [];
    });
    // An addon is reported at the request for it.
    const error = isAddon(node) && node !== entry ? undefined : (node.error ?? linker.link(node).error);
    return [...(error ? [error.message] : []), ...messages].map((message) => ({ path: node.path, message }));
  });
  if (errors.length === 0) return;
  const lines = errors
    .slice(0, MAX_REPORTED_ERRORS)
    .map(({ path, message }) => `${relative(baseDirectory, path)}:${/^\d/.test(message) ? "" : " "}${message}`);
  throw new SourceError(lines.join("\n"), [...new Set(errors.map(({ path }) => path))]);
}

/**
 * Whether a package has a fallback for its addon, or for a conditional dependency that is not installed, cannot be
 * decided statically. So such a bundle is loaded once, in a Deno that can use only a temporary directory.
 */
export function assertLoadsInDeno(files: FileNode[], code: string, baseDirectory: string): void {
  const addons = files.flatMap((node) => (isAddon(node) ? [node.path] : node.addons));
  const hasUnresolved = files.some(({ requests }) => requests.some(({ target, isOptional }) => !target && !isOptional));
  if (addons.length === 0 && !hasUnresolved) return;
  const failure = runTrialLoad(code);
  if (!failure) return;
  const [reason] = failure.message.split("\n");
  if (addons[0] !== undefined && failure.code !== "MODULE_NOT_FOUND") {
    const addon = relative(baseDirectory, addons[0]);
    throw new SourceError(`it needs the native addon ${addon}, which a confined script cannot load (${reason})`, []);
  }
  if (failure.code?.endsWith("MODULE_NOT_FOUND")) throw new SourceError(`${reason}`, []);
}

function runTrialLoad(code: string): { code?: string; message: string } | undefined {
  const directory = mkdtempSync(join(tmpdir(), "pedelec-module-"));
  try {
    const imports = { "pedelec:tools": "data:text/javascript," };
    const contents = { "bundle.mjs": code, "main.mjs": TRIAL_SCRIPT, "imports.json": JSON.stringify({ imports }) };
    for (const [name, text] of Object.entries(contents)) writeFileSync(join(directory, name), text);
    const isolation = ["--no-config", "--no-lock", "--no-npm", "--no-remote", "--no-prompt", "--no-code-cache"];
    const permissions = ["--allow-read=.", "--allow-env", "--allow-sys"];
    const { stdout } = spawnSync(
      getDenoPath(),
      ["run", ...isolation, ...permissions, "--import-map=imports.json", "main.mjs"],
      {
        cwd: directory,
        env: {
          NO_COLOR: "1",
          DENO_NO_UPDATE_CHECK: "1",
          DENO_NO_PACKAGE_JSON: "1",
          DENO_DIR: join(directory, "cache"),
        },
        encoding: "utf8",
        stdio: ["ignore", "pipe", "ignore"],
        timeout: TRIAL_TIMEOUT_MS,
        killSignal: "SIGKILL",
      },
    );
    const report = /\0(\{.*\})$/.exec(stdout ?? "")?.[1];
    return report === undefined ? undefined : JSON.parse(report);
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}
