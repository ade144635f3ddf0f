/** The imports that do not simply evaluate a module: those with a `type` attribute or a phase. */
import { parseJson, stringifyJson } from "../primordials.ts";
import { LoadFailure } from "./load-failure.ts";
import { decodeSource, type Language, type Source } from "./sources.ts";
import { createSyntheticModule, type ImportAttributes, type Module, type ModuleRequest } from "./vm.ts";
import { compileWasm } from "./wasm.ts";

/** The name of each language in Deno's error messages. */
const LANGUAGE_NAMES: Record<Language, string> = {
  js: "JavaScript",
  ts: "TypeScript",
  jsx: "JSX",
  tsx: "TSX",
  cjs: "Cjs",
  cts: "Cts",
  json: "Json",
  wasm: "Wasm",
  unknown: "Unknown",
};

export function hasValueImport(requests: readonly ModuleRequest[]): boolean {
  for (let index = 0; index < requests.length; index++) {
    if (requests[index]?.phase === "source" || requests[index]?.attributes.type !== undefined) return true;
  }
  return false;
}

export function validateAttributes(attributes: ImportAttributes, url: string, isDynamic: boolean): void {
  for (const key in attributes) {
    if (key !== "type") throw new LoadFailure("attribute", `"${key}" attribute is not supported.`);
  }
  const { type } = attributes;
  if (type === undefined || type === "json" || type === "text") return;
  if (isDynamic) throw new LoadFailure("attribute", `"${type}" is not a valid module type.`);
  throw new LoadFailure("graph", `The import attribute type of "${type}" is unsupported.\n  Specifier: ${url}`);
}

/** Returns a module whose default export is the file as JSON, as text, or as a `WebAssembly.Module`. */
export function createValueModule(url: string, form: string, source: Source): Module {
  const languageName = LANGUAGE_NAMES[source.language];
  if (form === "json" && source.language !== "json") {
    throw new LoadFailure(
      "graph",
      `Expected a Json module, but identified a ${languageName} module.\n  Specifier: ${url}`,
    );
  }
  if (form === "source" && source.language !== "wasm") {
    const message = `Importing ${languageName} modules at source phase is unsupported.\n  Specifier: ${url}`;
    throw new LoadFailure("graph", message);
  }
  let value: unknown = form === "source" ? compileWasm(url, source.bytes) : decodeSource(source);
  try {
    if (form === "json") value = parseJson(value as string);
  } catch (error) {
    throw new LoadFailure("syntax", (error as Error).message);
  }
  return createSyntheticModule(["default"], () => ({ default: value }));
}

/** Returns a module whose export `value` is what `import.source(url)` or `import.defer(url)` resolves to. */
export function createPhaseAdapterCode(url: string, phase: string): string {
  const clause = phase === "source" ? "source value" : "defer * as value";
  return `import ${clause} from ${stringifyJson(url)}; export { value };`;
}
