import { dirname, extname } from "node:path";
import type { BuildFailure } from "esbuild";
import { isInstalled } from "../lookups.ts";
import { traceFile } from "./assets.ts";
import { convertCommonJs } from "./commonjs.ts";
import { convertEsm } from "./esm.ts";
import type { InputTracker } from "./inputs.ts";
import { ADDON_ERROR_CODE, createNode, type FileNode } from "./model.ts";
import { rewriteReferences } from "./references.ts";
import { type ParsedFile, parseFile } from "./syntax.ts";
import { transpileFile } from "./transpile.ts";

export const TYPESCRIPT_FILE: RegExp = /\.([cm]?ts|tsx)$/;
const COMMONJS_DATA_EXPORTS = ["default", "module.exports"];

export function createErrorNode(path: string, code: string, message: string): FileNode {
  return createNode(path, "error", { error: { code, message } });
}

export function createAddonNode(path: string): FileNode {
  return createErrorNode(path, ADDON_ERROR_CODE, "is a native addon, which a confined script cannot load");
}

/** Reads and converts one file. `type` is the import attribute. Its requests are left unresolved. */
export async function loadFile(path: string, type: string | undefined, tracker: InputTracker): Promise<FileNode> {
  const extension = extname(path);
  if (extension === ".node") return createAddonNode(path);
  const bytes = tracker.read(path);
  const text = new TextDecoder().decode(bytes);
  if (type === "bytes") return createDataNode(path, `Uint8Array.fromBase64("${bytes.toString("base64")}")`);
  if (type === "text" || extension === ".txt") return createDataNode(path, JSON.stringify(text));
  try {
    if (extension === ".json") {
      // Only to report a syntax error now. Serializing the value again would change -0 and very large numbers.
      JSON.parse(text);
      return createDataNode(path, `JSON.parse(${JSON.stringify(text)})`);
    }
    return await loadScript(path, extension === ".wasm" ? createWasmFacade(bytes) : text, tracker);
  } catch (error) {
    const [first] = (error as Partial<BuildFailure>).errors ?? [];
    if (!first && !(error instanceof SyntaxError)) throw error;
    const position = first?.location ? `${first.location.line}:${first.location.column + 1}: ` : "";
    return createErrorNode(path, "ERR_INVALID_SYNTAX", position + (first?.text ?? (error as Error).message));
  }
}

function createDataNode(path: string, expression: string): FileNode {
  const code = `function(exports,require,module){module.exports=${expression}}`;
  return createNode(path, "commonjs", { code, exportNames: COMMONJS_DATA_EXPORTS });
}

/** Returns an ES module that instantiates a Wasm module with its imports, as importing one does in Node. */
function createWasmFacade(bytes: Buffer<ArrayBufferLike>): string {
  const { WebAssembly } = globalThis as unknown as { WebAssembly: WasmReflection };
  const module = new WebAssembly.Module(bytes);
  const specifiers = [...new Set(WebAssembly.Module.imports(module).map((entry) => JSON.stringify(entry.module)))];
  const names = WebAssembly.Module.exports(module).map(({ name }) => JSON.stringify(name));
  return [
    ...specifiers.map((specifier, index) => `import * as import${index} from ${specifier};`),
    `const module = new WebAssembly.Module(Uint8Array.fromBase64("${bytes.toString("base64")}"));`,
    `const { exports } = new WebAssembly.Instance(module, {${specifiers.map((specifier, index) => `${specifier}: import${index}`)}});`,
    ...names.map((name, index) => `const export${index} = exports[${name}]; export { export${index} as ${name} };`),
    "export {};",
  ].join("\n");
}

/** TypeScript declares `WebAssembly` only in its browser libraries. */
interface WasmReflection {
  Module: {
    new (bytes: Uint8Array): object;
    imports(module: object): { module: string }[];
    exports(module: object): { name: string }[];
  };
}

async function loadScript(path: string, text: string, tracker: InputTracker): Promise<FileNode> {
  const formats = listFormats(path, tracker);
  // JavaScript that does not parse goes to esbuild too, which lowers newer syntax or reports the error.
  const original = TYPESCRIPT_FILE.test(path) ? undefined : parseFile(text, formats);
  const file = original ?? parseFile(await transpile(path, tracker), formats);
  if (!file) throw new SyntaxError(`is not valid ${formats.join(" or ")} syntax`);
  const references = rewriteReferences(file);
  const { hasTopLevelAwait } = references;
  const converted =
    file.format === "esm"
      ? convertEsm(file, { allowCommonJsVariables: !isInstalled(path) })
      : await convertCommonJs(file);
  const node = createNode(path, file.format, { ...converted, hasTopLevelAwait, package: tracker.getPackage(path) });
  node.requests.push(...references.requests);
  // `createRequire` may be imported under another name.
  if (node.requests.some(({ specifier }) => /^(node:)?module$/.test(specifier)))
    references.computedKinds.add("require-call");
  await traceFile(node, file.text, references, tracker);
  // Positions in transpiled code would mislead.
  if (!original) for (const request of node.requests) request.getPosition = undefined;
  return node;
}

/** The formats to try, in order. As in Node, a file that declares none is CommonJS unless it has ES module syntax. */
function listFormats(path: string, tracker: InputTracker): ParsedFile["format"][] {
  if (path.endsWith(".cjs")) return ["commonjs"];
  const isEsm =
    /\.m[jt]s$/.test(path) || (!path.endsWith(".cts") && tracker.getScope(path)?.manifest.type === "module");
  return isEsm ? ["esm"] : ["commonjs", "esm"];
}

function transpile(path: string, tracker: InputTracker): Promise<string> {
  // Its options affect the output.
  tracker.findNearest("tsconfig.json", dirname(path));
  return transpileFile(path);
}
