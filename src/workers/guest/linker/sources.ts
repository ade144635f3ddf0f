/** Reads modules, and identifies their languages. */
import {
  createDictionary,
  endsWith,
  indexOf,
  lastIndexOf,
  slice,
  startsWith,
  toLowerCase,
  uncurryGetter,
  uncurryThis,
} from "../primordials.ts";
import { core, loadBuiltin } from "../runtime.ts";
import { validatePath } from "../sandbox/path-validation.ts";
import { LoadFailure } from "./load-failure.ts";
import { decodePercentEscapes, resolveUrl, toFilePath, toFileUrl } from "./urls.ts";

export type Language = "js" | "ts" | "jsx" | "tsx" | "cjs" | "cts" | "json" | "wasm" | "unknown";

export interface Source {
  language: Language;
  bytes: Uint8Array;
}

export const { fileURLToPath } = loadBuiltin("url") as unknown as typeof import("node:url");
export const RUNTIME_MODULE_HINT = "hint: Provide a package as a Runtime Module, with the `runtimeModules` option.";

const { readFileSync, statSync } = Deno;
const { fromBase64 } = Uint8Array;
const { resolveObjectURL } = loadBuiltin("buffer") as unknown as typeof import("node:buffer");
const getBlobType = uncurryGetter(Blob.prototype, "type");
const readBlobBytes = uncurryThis(Blob.prototype.bytes);

const LANGUAGES_BY_MEDIA_TYPE = createDictionary<Language>({
  "text/javascript": "js",
  "text/ecmascript": "js",
  "application/javascript": "js",
  "application/x-javascript": "js",
  "application/ecmascript": "js",
  "application/node": "js",
  "text/typescript": "ts",
  "application/typescript": "ts",
  "application/x-typescript": "ts",
  "video/mp2t": "ts",
  "video/vnd.dlna.mpeg-tts": "ts",
  "text/jsx": "jsx",
  "text/jscript": "jsx",
  "text/tsx": "tsx",
  "text/json": "json",
  "application/json": "json",
  "application/wasm": "wasm",
});
const LANGUAGES_BY_EXTENSION = createDictionary<Language>({
  js: "js",
  mjs: "js",
  ts: "ts",
  mts: "ts",
  jsx: "jsx",
  tsx: "tsx",
  cjs: "cjs",
  cts: "cts",
  json: "json",
  wasm: "wasm",
});
/** The extensions that Deno suggests for a specifier that has none, in its order. */
const SUGGESTED_EXTENSIONS = [".ts", ".js", ".tsx", ".jsx", ".mts", ".mjs"];
const TYPESCRIPT_EXTENSIONS = createDictionary({ js: [".ts", ".tsx"], jsx: [".tsx"], mjs: [".mts"] });

export function getMediaTypeLanguage(mediaType: string): Language {
  const parametersStart = indexOf(mediaType, ";");
  const essence = toLowerCase(parametersStart < 0 ? mediaType : slice(mediaType, 0, parametersStart));
  return essence === "" ? "js" : (LANGUAGES_BY_MEDIA_TYPE[essence] ?? "unknown");
}

export function getFileLanguage(path: string): Language {
  const extension = getExtension(path);
  return extension === undefined ? "ts" : (LANGUAGES_BY_EXTENSION[extension] ?? "unknown");
}

/** Returns the extension in lower case and without its dot. */
export function getExtension(path: string): string | undefined {
  const dotIndex = lastIndexOf(path, ".");
  const isInBaseName = dotIndex > lastIndexOf(path, "/") && dotIndex > lastIndexOf(path, "\\");
  return isInBaseName ? toLowerCase(slice(path, dotIndex + 1)) : undefined;
}

/** Files are read as a script would read them, so the same permissions and symlink validation apply. */
export function readSource(url: string): Source {
  if (startsWith(url, "data:")) return readDataUrl(url);
  if (!startsWith(url, "file:")) {
    const reason = "only Workspace files, data: URLs and node: built-ins are available";
    throw new LoadFailure("graph", `Cannot import "${url}": ${reason}.\n  ${RUNTIME_MODULE_HINT}`);
  }
  const path = toFilePath(url);
  try {
    return { language: getFileLanguage(path), bytes: readFileSync(validatePath(path)) };
  } catch (error) {
    const { name, message } = error as Error;
    if (name === "IsADirectory") {
      const reason = `Directory import '${url}' is not supported resolving ES modules`;
      throw new LoadFailure("graph", `[ERR_UNSUPPORTED_DIR_IMPORT] ${reason}${formatPathSuggestion(path)}`);
    }
    throw new LoadFailure(
      "graph",
      name === "NotFound" ? `Module not found "${url}".${formatPathSuggestion(path)}` : message,
    );
  }
}

/** Drops a BOM. */
export function decodeSource({ bytes }: Source): string {
  return core.decode(bytes);
}

/** Whether a directory that contains `path`, and is in the Workspace, has a `package.json`. */
export function hasPackageScope(path: string): boolean {
  for (let url = resolveUrl("./package.json", toFileUrl(path)) as string; ;) {
    try {
      return statSync(validatePath(toFilePath(url))).isFile;
    } catch (error) {
      // Outside the Workspace the call is refused, whether the file exists or not.
      if ((error as Error).name !== "NotFound") return false;
    }
    const parentUrl = resolveUrl("../package.json", url) as string;
    if (parentUrl === url) return false;
    url = parentUrl;
  }
}

/** Returns the Blob that a `blob:` URL names, unless the URL was revoked. */
export function resolveBlobUrl(url: string): { blob: Blob; mediaType: string } | undefined {
  const blob = resolveObjectURL(url) as Blob | undefined;
  return blob && { blob, mediaType: getBlobType(blob) };
}

export async function readBlobUrl(url: string): Promise<Source> {
  const resolved = resolveBlobUrl(url);
  if (!resolved) throw new LoadFailure("graph", `Module not found "${url}".`);
  const bytes = await readBlobBytes(resolved.blob);
  return { __proto__: null, language: getMediaTypeLanguage(resolved.mediaType), bytes } as Source;
}

function formatPathSuggestion(path: string): string {
  const extension = getExtension(path) ?? "";
  const replacements = TYPESCRIPT_EXTENSIONS[extension];
  const replacement = replacements && findExtension(slice(path, 0, -extension.length - 1), replacements);
  const addition = findExtension(path, SUGGESTED_EXTENSIONS);
  const indexExtension = findExtension(`${path}/index`, SUGGESTED_EXTENSIONS);
  const suggestion =
    (replacement && `change the extension to '${replacement}'`) ??
    (addition && `add a '${addition}' extension`) ??
    (indexExtension && `specify path to 'index${indexExtension}' file in directory instead`);
  return suggestion ? ` Maybe ${suggestion} or run with --sloppy-imports` : "";
}

/** Returns the first of `extensions` with which `stem` is the path of a file. */
function findExtension(stem: string, extensions: string[]): string | undefined {
  for (let index = 0; index < extensions.length; index++) {
    try {
      if (statSync(validatePath(stem + extensions[index])).isFile) return extensions[index];
    } catch {
      // There is no such file that the script could import.
    }
  }
  return undefined;
}

function readDataUrl(url: string): Source {
  const commaIndex = indexOf(url, ",");
  if (commaIndex < 0) throw new LoadFailure("graph", "Unable to decode data url.");
  const mediaType = slice(url, "data:".length, commaIndex);
  const fragmentStart = indexOf(url, "#", commaIndex);
  const body = decodePercentEscapes(slice(url, commaIndex + 1, fragmentStart < 0 ? url.length : fragmentStart));
  const language = mediaType === "" || mediaType[0] === ";" ? "unknown" : getMediaTypeLanguage(mediaType);
  try {
    return { language, bytes: endsWith(mediaType, ";base64") ? fromBase64(body) : core.encode(body) };
  } catch {
    throw new LoadFailure("graph", "Unable to decode data url.");
  }
}
