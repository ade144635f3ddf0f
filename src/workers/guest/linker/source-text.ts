/** Creates V8 modules from JavaScript, and works around what `node:vm` lacks: positions and import phases. */
import { getPositionAt, mapPosition, type SourcePosition } from "../errors/positions.ts";
import { withStackTraceLimit } from "../errors/stack.ts";
import { exec, indexOf, lastIndexOf, replaceAll, slice, startsWith } from "../primordials.ts";
import { core } from "../runtime.ts";
import { type CompiledSource, stripTypes, type Transpile } from "./compile.ts";
import { LoadFailure } from "./load-failure.ts";
import { type ModuleRequest, SourceTextModule, type SourceTextOptions } from "./vm.ts";

interface FoundImport {
  /** The offset of the specifier's opening quote. */
  offset: number;
  phase: string;
}

/** Separates a specifier from what this file appends to it. U+FFFF is a noncharacter, so no text contains it. */
const TAG = "\uffffpedelec:";
const SOURCE_PHASE_KEYWORD = /\bsource(?=\s+\S+\s+from\s*$)/;
const PHASED_CALL_CANDIDATE = /import(?=\s*\.\s*(?:source|defer)\b)/g;

/** Compiles with V8. Syntax that only the host can lower, such as decorators, shows as an error in stripped code. */
export function compileModule(
  compiled: CompiledSource,
  transpile: Transpile,
  createModule: (code: string) => SourceTextModule,
): SourceTextModule {
  try {
    return createModule(compiled.code);
  } catch {
    // Deno parses JavaScript before V8 does, so its parser's message takes precedence.
    if (compiled.language === "js") stripTypes(compiled.source, compiled.url);
  }
  const failure = captureSyntaxFailure(() => createModule(compiled.code), compiled);
  if (!compiled.isStripped) throw failure;
  try {
    compiled.transpileOnHost(transpile);
    return createModule(compiled.code);
  } catch {
    throw failure;
  }
}

/** Repeats an `operation` for which V8 has thrown. V8 reports the position only of an error that has no stack frames. */
export function captureSyntaxFailure(operation: () => unknown, compiled?: CompiledSource): LoadFailure {
  let error: unknown;
  withStackTraceLimit(0, () => {
    try {
      operation();
    } catch (thrown) {
      error = thrown;
    }
  });
  const { frames } = core.destructureError(error);
  const frame = frames.length > 0 ? frames[0] : undefined;
  const { message } = error as Error;
  if (!frame?.fileName || startsWith(frame.fileName, "ext:")) return new LoadFailure("syntax", message);
  const position = { url: frame.fileName, line: frame.lineNumber, column: frame.columnNumber };
  return new LoadFailure("syntax", message, compiled ? compiled.mapPosition(position) : mapPosition(position));
}

/** Returns the position of the first import of `specifier`, unless its literal has escape sequences. */
export function findImportPosition(compiled: CompiledSource, specifier: string): SourcePosition | undefined {
  const { url, code } = compiled;
  const imports = findImports(code, specifier);
  return imports.length > 0 ? compiled.mapPosition(getPositionAt(url, code, imports[0]?.offset as number)) : undefined;
}

/**
 * `node:vm` links by specifier alone, and crashes on a source phase import. For a module with two types of one file, or
 * with that phase, this returns code in which each such import is an ordinary one with a specifier of its own.
 */
export function rewriteUnsupportedImports(code: string, requests: readonly ModuleRequest[]): string | undefined {
  let rewritten: string | undefined;
  for (let index = 0; index < requests.length; index++) {
    const { specifier, phase, attributes } = requests[index] as ModuleRequest;
    if (phase !== "source" && (attributes.type === undefined || !hasOtherType(requests, specifier, attributes.type))) {
      continue;
    }
    rewritten ??= code;
    const imports = findImports(rewritten, specifier);
    for (let importIndex = imports.length - 1; importIndex >= 0; importIndex--) {
      const { offset, phase: importPhase } = imports[importIndex] as FoundImport;
      const end = offset + 1 + specifier.length;
      let head: string = slice(rewritten, 0, offset);
      const keyword = importPhase === "source" ? exec(SOURCE_PHASE_KEYWORD, head) : null;
      if (keyword) head = `${slice(head, 0, keyword.index)}      ${slice(head, keyword.index + "source".length)}`;
      rewritten = `${head}${slice(rewritten, offset, end)}${TAG}${importPhase} ${offset}${slice(rewritten, end)}`;
    }
  }
  return rewritten;
}

/**
 * `node:vm` treats `import.source()` and `import.defer()` as `import()`. This returns code that calls methods of
 * `import.meta` instead. V8 decides which candidates are such calls: only there is `import.invalid` a syntax error.
 */
export function rewritePhasedImportCalls(code: string): string | undefined {
  let rewritten = "";
  let start = 0;
  PHASED_CALL_CANDIDATE.lastIndex = 0;
  while (exec(PHASED_CALL_CANDIDATE, code)) {
    const end = PHASED_CALL_CANDIDATE.lastIndex;
    if (parseRequests(`${slice(code, 0, end)}.invalid${slice(code, end)}`)) continue;
    rewritten += `${slice(code, start, end)}.meta`;
    start = end;
  }
  return start > 0 ? rewritten + slice(code, start) : undefined;
}

/** Returns the request as it was before `rewriteUnsupportedImports`. */
export function untagRequest(request: ModuleRequest): ModuleRequest {
  const { specifier, attributes } = request;
  const tagStart = indexOf(specifier, TAG);
  if (tagStart < 0) return request;
  const phase = slice(specifier, tagStart + TAG.length, lastIndexOf(specifier, " "));
  return { specifier: slice(specifier, 0, tagStart), attributes, phase };
}

/**
 * Deno rejects the obsolete `assert { type }`, which its type stripper rewrites to `with { type }`. With that word
 * renamed everywhere, the source still parses unless the word was used as the keyword.
 */
export function rejectImportAssertions({ url, source }: CompiledSource): void {
  const renamed = replaceAll(replaceAll(source, "assert", "assErt"), "assErts", "asserts");
  if (renamed === source) return;
  try {
    stripTypes(renamed, url);
  } catch (failure) {
    const message = "Import assertions are not supported. Use the `with` keyword instead of `assert`.";
    throw new LoadFailure("parse", message, (failure as LoadFailure).position);
  }
}

/** Tags each string that equals `specifier` with its offset. V8's parser then determines which of them are imports. */
function findImports(code: string, specifier: string): FoundImport[] {
  let tagged = "";
  let start = 0;
  for (let index = indexOf(code, specifier, 1); index > 0 && index < code.length;) {
    const end = index + specifier.length;
    if ((code[end] === '"' || code[end] === "'") && code[index - 1] === code[end]) {
      tagged += `${slice(code, start, end)}${TAG}${index - 1}`;
      start = end;
    }
    index = indexOf(code, specifier, index + 1);
  }
  const imports: FoundImport[] = [];
  const prefix = specifier + TAG;
  const requests = parseRequests(tagged + slice(code, start)) ?? [];
  for (let index = 0; index < requests.length; index++) {
    const { specifier: taggedSpecifier, phase } = requests[index] as ModuleRequest;
    const offset = startsWith(taggedSpecifier, prefix) ? +slice(taggedSpecifier, prefix.length) : -1;
    if (offset >= 0) imports[imports.length] = { offset, phase };
  }
  return imports;
}

/** Returns the static imports of `code`, or `undefined` if it has a syntax error. */
function parseRequests(code: string): readonly ModuleRequest[] | undefined {
  try {
    return new SourceTextModule(code, { __proto__: null } as SourceTextOptions).moduleRequests;
  } catch {
    return undefined;
  }
}

function hasOtherType(requests: readonly ModuleRequest[], specifier: string, type: string): boolean {
  for (let index = 0; index < requests.length; index++) {
    if (requests[index]?.specifier === specifier && requests[index]?.attributes.type !== type) return true;
  }
  return false;
}
