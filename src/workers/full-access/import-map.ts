import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { decodeJsonText } from "../../core/json-text.ts";
import type { Job } from "../../core/run.ts";
import { resolveGuestEntry } from "../process/launch.ts";

const EXPIRY_MARGIN_MS = 60_000;
const RECURSIVE = { recursive: true, force: true };

export interface ImportMap {
  url: string;
  /** Present if the run has `env` or `input`: the module that applies them. */
  preloadUrl: string | undefined;
  remove(): Promise<void>;
}

/** Writes a run's Runtime Modules and `pedelec:tools` to a new directory in `parent`, with an import map for them. */
export function writeImportMap(
  parent: string,
  { modules = [], toolNames = [], timeoutMs, env, input }: Job,
): ImportMap {
  mkdirSync(parent, { recursive: true, mode: 0o700 });
  // A directory's name starts with its expiry time, so that any host can remove those of a killed host.
  for (const name of readdirSync(parent)) {
    if (Number.parseInt(name, 10) < Date.now()) void removeDirectory(join(parent, name));
  }
  const directory = mkdtempSync(join(parent, `${Date.now() + Math.ceil(timeoutMs) + EXPIRY_MARGIN_MS}-`));
  const path = join(directory, "imports.json");
  const imports = Object.fromEntries(modules.map(({ name, hash }) => [name, `./${hash}.mjs`]));
  const preloadPath = env || input !== undefined ? join(directory, "preload.mjs") : undefined;
  try {
    if (preloadPath) {
      copyFileSync(resolveGuestEntry("preload"), preloadPath);
      writeFileSync(join(directory, "run.json"), JSON.stringify({ env, input: input && decodeJsonText(input) }));
    }
    for (const { hash, code } of modules) writeFileSync(join(directory, `${hash}.mjs`), code);
    copyFileSync(resolveGuestEntry("tools"), join(directory, "tool-client.mjs"));
    writeFileSync(join(directory, "tools.mjs"), createToolsModule(toolNames));
    writeFileSync(path, JSON.stringify({ imports: { ...imports, "pedelec:tools": "./tools.mjs" } }));
  } catch (error) {
    rmSync(directory, RECURSIVE);
    throw error;
  }
  return {
    url: pathToFileURL(path).href,
    preloadUrl: preloadPath && pathToFileURL(preloadPath).href,
    remove: () => removeDirectory(directory),
  };
}

function createToolsModule(toolNames: readonly string[]): string {
  return `import { callTool, defineToolFunctions } from "./tool-client.mjs";
export { callTool };
export const tools = defineToolFunctions({ __proto__: null }, ${JSON.stringify(toolNames)}, callTool);
`;
}

/** A failed removal is retried after the directory's expiry time. */
function removeDirectory(directory: string): Promise<void> {
  return rm(directory, RECURSIVE).catch(() => {});
}
