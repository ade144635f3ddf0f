/** Converts a module's source to JavaScript, and maps positions in that back to the source. */
import type { SourceMap as NodeSourceMap } from "node:module";
import type { Transpiled, TranspileRequest } from "../../wire.ts";
import type { SourcePosition } from "../errors/positions.ts";
import { exec, lastIndexOf, parseJson, replaceAll, slice, startsWith, uncurryThis } from "../primordials.ts";
import { core, loadBuiltin } from "../runtime.ts";
import { LoadFailure } from "./load-failure.ts";
import type { Language } from "./sources.ts";

export type Transpile = (request: TranspileRequest) => Transpiled;

const { fromBase64 } = Uint8Array;
const { stripTypeScriptTypes, SourceMap } = loadBuiltin("module") as unknown as {
  stripTypeScriptTypes(source: string, options: object): string;
  SourceMap: typeof NodeSourceMap;
};
const findEntry = uncurryThis(SourceMap.prototype.findEntry);
const SYNTAX_ERROR_PREFIX = "SyntaxError: ";
const STRIPPER_URL = "file:///stripTypeScriptTypes.ts";
const TRAILING_POSITION = /\n {4}at \S+:(\d+):(\d+)\s*$/;

export class CompiledSource {
  readonly url: string;
  readonly source: string;
  readonly language: Language;
  code: string;
  /** Set when the host has transpiled the source. */
  #hostSourceMap: string | undefined;
  #sourceMap: NodeSourceMap | undefined;

  constructor(url: string, source: string, language: Language, transpile: Transpile) {
    this.url = url;
    this.source = source;
    this.language = language;
    this.code = this.isStripped ? stripTypes(source, url) : source;
    if (language === "jsx" || language === "tsx") this.transpileOnHost(transpile);
  }

  /** Whether `code` is the output of Deno's type stripper, which leaves decorators in place. */
  get isStripped(): boolean {
    return (this.language === "ts" || this.language === "cts") && this.#hostSourceMap === undefined;
  }

  transpileOnHost(transpile: Transpile): void {
    const { url, source, language } = this;
    const loader = language === "jsx" || language === "tsx" ? language : "ts";
    try {
      const { code, map } = transpile({ type: "transpile", source, url, loader });
      this.code = code;
      this.#hostSourceMap = map;
      this.#sourceMap = undefined;
    } catch (error) {
      throw createParseFailure(error as Error, url);
    }
  }

  mapPosition(position: SourcePosition): SourcePosition {
    if (!this.isStripped && this.#hostSourceMap === undefined) return position;
    this.#sourceMap ??= new SourceMap(parseJson(this.#hostSourceMap ?? this.#createStripperSourceMap()));
    for (let line = position.line - 1, column = position.column - 1; line >= 0; line--, column = this.code.length) {
      const entry = findEntry(this.#sourceMap, line, column);
      if ("originalLine" in entry) {
        return { url: position.url, line: entry.originalLine + 1, column: entry.originalColumn + 1 };
      }
    }
    return position;
  }

  /** It is created on demand, since most runs never format a stack trace. */
  #createStripperSourceMap(): string {
    const output = stripTypeScriptTypes(this.source, { __proto__: null, mode: "transform", sourceMap: true });
    return core.decode(fromBase64(slice(output, lastIndexOf(output, ",") + 1)));
  }
}

/** Throws the failure that Deno's own parser reports for invalid source. */
export function stripTypes(source: string, url: string): string {
  try {
    return stripTypeScriptTypes(source, { __proto__: null, mode: "transform" });
  } catch (error) {
    throw createParseFailure(error as Error, url);
  }
}

/** The stripper reports some errors twice, where `deno run` prints them once. */
function removeRepeatedDiagnostic(message: string): string {
  const firstHalf = slice(message, 0, message.length / 2 - 1);
  return message === `${firstHalf}\n\n${firstHalf}` ? firstHalf : message;
}

function createParseFailure({ message }: Error, url: string): LoadFailure {
  const uniqueMessage = removeRepeatedDiagnostic(message);
  const text = startsWith(message, SYNTAX_ERROR_PREFIX) ? slice(uniqueMessage, SYNTAX_ERROR_PREFIX.length) : message;
  const match = exec(TRAILING_POSITION, text);
  const position = match ? { url, line: +(match[1] as string), column: +(match[2] as string) } : undefined;
  return new LoadFailure("parse", replaceAll(slice(text, 0, match?.index), STRIPPER_URL, url), position);
}
