/** Conversions between specifiers, URLs and paths. Those of `node:url` use accessors that a script can replace. */
import { indexOf, replaceAll, slice, startsWith, uncurryGetter } from "../primordials.ts";
import { decodeUriComponent, encodeUriComponent } from "../runtime.ts";

const parseUrl = URL.parse.bind(URL);
const getHref = uncurryGetter(URL.prototype, "href");
const getHostname = uncurryGetter(URL.prototype, "hostname");
const getPathname = uncurryGetter(URL.prototype, "pathname");
const IS_WINDOWS = Deno.build.os === "windows";
/** The URL parser would interpret or drop these characters. */
const ESCAPED_PATH_CHARACTERS = "%\\?#\t\n\r ";

/** Returns `undefined` for a bare specifier. */
export function resolveUrl(specifier: string, baseUrl: string): string | undefined {
  const isRelative = startsWith(specifier, "./") || startsWith(specifier, "../") || startsWith(specifier, "/");
  const url = isRelative ? parseUrl(specifier, baseUrl) : parseUrl(specifier);
  if (!url) return undefined;
  const href = getHref(url);
  if (!startsWith(href, "file:")) return href;
  // Repeated slashes name the same file, and so the same module.
  const pathname = getPathname(url);
  let normalized = pathname;
  while (indexOf(normalized, "//") >= 0) normalized = replaceAll(normalized, "//", "/");
  const pathStart = indexOf(href, "/", "file://".length);
  return slice(href, 0, pathStart) + normalized + slice(href, pathStart + pathname.length);
}

/** `path` is absolute. */
export function toFileUrl(path: string): string {
  let escaped = IS_WINDOWS ? replaceAll(path, "\\", "/") : path;
  for (let index = 0; index < ESCAPED_PATH_CHARACTERS.length; index++) {
    const character = ESCAPED_PATH_CHARACTERS[index] as string;
    escaped = replaceAll(escaped, character, encodeUriComponent(character));
  }
  const isUncPath = IS_WINDOWS && startsWith(escaped, "//");
  return getHref(parseUrl(`${isUncPath ? "file:" : "file://"}${escaped}`) as URL);
}

export function toFilePath(fileUrl: string): string {
  const url = parseUrl(fileUrl) as URL;
  const path = decodePercentEscapes(getPathname(url));
  const hostname = getHostname(url);
  if (hostname !== "") return replaceAll(`//${hostname}${path}`, "/", IS_WINDOWS ? "\\" : "/");
  return IS_WINDOWS ? replaceAll(slice(path, 1), "/", "\\") : path;
}

/** A `%` that starts no valid UTF-8 escape sequence stands for itself. */
export function decodePercentEscapes(text: string): string {
  let result = "";
  let start = 0;
  for (let index = indexOf(text, "%"); index >= 0; index = indexOf(text, "%", start)) {
    let end = index;
    while (text[end] === "%" && isHexDigit(text[end + 1]) && isHexDigit(text[end + 2])) end += 3;
    if (end === index) end++;
    try {
      result += slice(text, start, index) + decodeUriComponent(slice(text, index, end));
    } catch {
      result += slice(text, start, end);
    }
    start = end;
  }
  return result + slice(text, start);
}

function isHexDigit(character: string | undefined): boolean {
  return character !== undefined && indexOf("0123456789abcdefABCDEF", character) >= 0;
}
