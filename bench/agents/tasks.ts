import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { defineRuntimeModule, type RuntimeModule } from "pedelec-runtime";
import { prepareModule } from "../../src/modules/prepare.ts";
import type { Files } from "../support/temp-directory.ts";
import { PROJECT_FILES } from "./workspace.ts";

const PACKAGES = ["zod", "yaml", "exceljs", "papaparse"];
const resolveEntry = (name: string): string => fileURLToPath(import.meta.resolve(name));

/** Model-written scripts typical of an Agent. They are stored as text, so that no linter or formatter changes them. */
export const AGENT_TASKS: [name: string, script: string][] = ["data.txt", "files.txt"]
  .flatMap((file) =>
    readFileSync(new URL(file, import.meta.url), "utf8")
      .split(/^\/\/\/\/ /m)
      .slice(1),
  )
  .map((text) => [text.slice(0, text.indexOf("\n")), text.slice(text.indexOf("\n") + 1)]);

export const runtimeModules: RuntimeModule[] = PACKAGES.map((name) =>
  defineRuntimeModule({ name, entry: resolveEntry(name) }),
);

/** Returns `PROJECT_FILES`, a bundle of each package, and the import map that resolves those for `deno run`. */
export async function createAgentTaskFiles(): Promise<Files> {
  const files = { ...PROJECT_FILES };
  const imports: Record<string, string> = {};
  for (const name of PACKAGES) {
    imports[name] = `./vendor/${name}.js`;
    const source = { name, specifier: resolveEntry(name), from: process.cwd() };
    files[imports[name]] = (await prepareModule(source, { types: false })).code;
  }
  return { ...files, "imports.json": JSON.stringify({ imports }) };
}
