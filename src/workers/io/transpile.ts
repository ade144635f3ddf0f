/** The parsing that guests request from the host. esbuild does it in a process of its own, and acorn for short code alone. */
import { randomUUID } from "node:crypto";
import type { Identifier, Literal } from "acorn";
import type { Location, TransformFailure, TransformOptions } from "esbuild";
import type { GuestReplies, Transpiled, TranspileRequest } from "../wire.ts";

/** acorn runs on the event loop, and takes a few milliseconds for this. */
const MAX_PARSED_CODE_LENGTH = 2 ** 15;

/** Lowers decorators and JSX, which the guest's own type stripper leaves in place. */
export async function transpile({ source, url, loader }: TranspileRequest): Promise<Transpiled> {
  const { transform } = await import("esbuild");
  const options: TransformOptions = {
    loader,
    sourcefile: url,
    sourcemap: "external",
    sourcesContent: false,
    charset: "utf8",
    // Lowering renames a class that refers to itself.
    keepNames: true,
    supported: { decorators: false },
  };
  try {
    // In Deno a `@jsxImportSource` pragma selects the automatic runtime. esbuild obeys it only in that runtime, where
    // it replaces the placeholder.
    const placeholder = randomUUID();
    const automatic = await transform(source, { ...options, jsx: "automatic", jsxImportSource: placeholder });
    const { code, map } = automatic.code.includes(placeholder) ? await transform(source, options) : automatic;
    return { code, map };
  } catch (error) {
    const [firstError] = (error as TransformFailure).errors ?? [];
    if (!firstError?.location) throw error;
    const { line, column } = getPosition(firstError.location);
    throw new Error(`${firstError.text}\n    at ${url}:${line}:${column}`);
  }
}

/** esbuild reports each top-level `await` as an error if the target does not support it. */
export async function findTopLevelAwaits(code: string): Promise<GuestReplies["findAwaits"]> {
  const { transform } = await import("esbuild");
  try {
    await transform(code, { supported: { "top-level-await": false } });
    return [];
  } catch (error) {
    const { errors = [] } = error as TransformFailure;
    return errors.slice(0, 2).flatMap(({ location }) => (location ? [getPosition(location)] : []));
  }
}

/**
 * V8 reveals which modules a module imports, but not which of their exports. Returns `null` if `code` has a dynamic
 * import, which would evaluate deferred files after the script has changed the state that they read.
 */
export async function listImports(code: string): Promise<GuestReplies["listImports"]> {
  const [{ parse }, { findNodeAt }] = await Promise.all([import("acorn"), import("acorn-walk")]);
  const getName = (node: Identifier | Literal): string => String(node.type === "Identifier" ? node.name : node.value);
  try {
    if (code.length > MAX_PARSED_CODE_LENGTH) return null;
    const program = parse(code, { ecmaVersion: "latest", sourceType: "module" });
    if (findNodeAt(program, undefined, undefined, "ImportExpression")) return null;
    return program.body.flatMap((statement) => {
      if (!("source" in statement) || !statement.source) return [];
      const specifiers = "specifiers" in statement ? statement.specifiers : [];
      const names = specifiers.map((specifier) => {
        if (specifier.type === "ImportSpecifier") return getName(specifier.imported);
        if (specifier.type === "ExportSpecifier") return getName(specifier.local);
        return specifier.type === "ImportDefaultSpecifier" ? "default" : null;
      });
      const source = getName(statement.source);
      // A module that is imported for no name is imported for its effects.
      return (names.length > 0 ? names : [null]).map((name): [string, string | null] => [source, name]);
    });
  } catch {
    // V8 accepts syntax that acorn does not.
    return null;
  }
}

/** esbuild counts columns in UTF-8 bytes from 0, and V8 in UTF-16 code units from 1. */
function getPosition({ line, column, lineText }: Location): { line: number; column: number } {
  return { line, column: Buffer.from(lineText).toString("utf8", 0, column).length + 1 };
}
