import { type AnyNode, type Identifier, type Literal, type Program, parse } from "acorn";
import { analyze, type Scope, type ScopeManager } from "eslint-scope";
import MagicString from "magic-string";

/** The variable through which bundled code reaches the loader. */
export const CONTEXT = "$pedelec";

const LEGAL_COMMENT = /\/\*!|@license|@preserve/;

export interface ParsedFile {
  text: string;
  format: "esm" | "commonjs";
  program: Program;
  scopes: ScopeManager;
  /** The references to variables that the file does not declare. */
  globalReferences: Map<AnyNode, Scope["through"][number]>;
  output: MagicString;
}

/** Parses `text` in the first of `formats` that accepts it, or returns `undefined`. */
export function parseFile(text: string, formats: ParsedFile["format"][]): ParsedFile | undefined {
  for (const format of formats) {
    const sourceType = format === "esm" ? "module" : "commonjs";
    const program = tryParse(text, sourceType);
    if (!program) continue;
    const scopes = analyze(
      program as never,
      { ecmaVersion: 2026, sourceType, ignoreEval: true, fallback: "iteration" } as never,
    );
    const references = scopes.globalScope?.through ?? [];
    const globalReferences = new Map(references.map((reference) => [reference.identifier as AnyNode, reference]));
    return { text, format, program, scopes, globalReferences, output: removeTopLevelComments(text, program) };
  }
  return undefined;
}

export function tryParse(text: string, sourceType: "module" | "commonjs"): Program | undefined {
  try {
    return parse(text, { ecmaVersion: "latest", sourceType, ranges: true });
  } catch {
    return undefined;
  }
}

/** Comments inside a statement stay, so that `Function.prototype.toString` returns what it does under Node. */
function removeTopLevelComments(text: string, program: Program): MagicString {
  const output = new MagicString(text);
  let offset = 0;
  for (const { start, end } of [...program.body, { start: text.length, end: text.length }]) {
    const gap = text.slice(offset, start);
    const notices = gap.match(/\/\/.*|\/\*[\s\S]*?\*\//g)?.filter((comment) => LEGAL_COMMENT.test(comment)) ?? [];
    if (gap.trim() !== "") output.update(offset, start, ["", ...notices, ""].join("\n"));
    offset = end;
  }
  return output;
}

export function isFunction({ type }: AnyNode): boolean {
  return type.includes("Function");
}

export function getName(node: Identifier | Literal): string {
  return node.type === "Identifier" ? node.name : String(node.value);
}

export function getString(node: AnyNode | null | undefined): string | undefined {
  if (node?.type === "Literal") return typeof node.value === "string" ? node.value : undefined;
  const isConstantTemplate = node?.type === "TemplateLiteral" && node.expressions.length === 0;
  return isConstantTemplate ? (node.quasis[0]?.value.cooked ?? undefined) : undefined;
}

export function getPropertyName(node: AnyNode | undefined): string | undefined {
  if (node?.type !== "MemberExpression") return undefined;
  return node.computed ? getString(node.property) : (node.property as Identifier).name;
}
