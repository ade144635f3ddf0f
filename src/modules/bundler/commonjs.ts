import type { AnyNode, Statement } from "acorn";
import { fullAncestor } from "acorn-walk";
import { init, parse } from "cjs-module-lexer";
import type { FileNode } from "./model.ts";
import { CONTEXT, getPropertyName, isFunction, type ParsedFile, tryParse } from "./syntax.ts";

const WRAPPER_VARIABLES = ["exports", "require", "module", "__filename", "__dirname"];
const PARAMETERS = [...WRAPPER_VARIABLES, CONTEXT].join();
const STRICT_FUNCTIONS = `${CONTEXT}_strict`;

/**
 * Converts a CommonJS file to a function. A bundle is an ES module, and so strict: a file whose behaviour can depend on
 * sloppy mode is stored as a string, and compiled when it is first required.
 */
export async function convertCommonJs(
  file: ParsedFile,
): Promise<Pick<FileNode, "code" | "sloppyCode" | "exportNames" | "commonJsReexports">> {
  const inline = `function(${PARAMETERS}){\n${file.output}\n}`;
  const code = !dependsOnSloppyMode(file) && isValidInModule(inline) ? { code: inline } : createSloppyFunction(file);
  await init();
  const { exports, reexports } = detectExports(file.text);
  return {
    ...code,
    exportNames: [...new Set(["default", "module.exports", ...exports])],
    commonJsReexports: reexports,
  };
}

/** Uses Node's own lexer. As in Node, a file that it rejects has no named exports. */
function detectExports(text: string): { exports: string[]; reexports: string[] } {
  try {
    return parse(text);
  } catch {
    return { exports: [], reexports: [] };
  }
}

/** Rejects what strict mode forbids, such as `with` and octal literals, and what only modules do: `await` as a name. */
function isValidInModule(functionText: string): boolean {
  return tryParse(`(${functionText})`, "module") !== undefined;
}

function hasStrictDirective(node: AnyNode): boolean {
  const body = isFunction(node) ? (node as { body: AnyNode }).body : node;
  if (body.type !== "Program" && !(isFunction(node) && body.type === "BlockStatement")) return false;
  for (const statement of (body as { body: Statement[] }).body) {
    if (!("directive" in statement)) return false;
    if (statement.directive === "use strict") return true;
  }
  return false;
}

/** Whether any sloppy code in `file` uses a construct whose run-time semantics differ in strict mode. */
function dependsOnSloppyMode({ program, scopes, globalReferences }: ParsedFile): boolean {
  if (hasStrictDirective(program)) return false;
  let isDependent = scopes.scopes.some(
    (scope) =>
      !scope.isStrict &&
      scope.references.some((reference) => {
        const { identifier, resolved } = reference;
        if (identifier.name === "arguments" || identifier.name === "eval") return true;
        if (!reference.isWrite()) return false;
        // Writing an undeclared variable, or a function expression's own name, throws only in strict mode.
        return resolved ? resolved.scope.functionExpressionScope : !WRAPPER_VARIABLES.includes(identifier.name);
      }),
  );
  if (isDependent) return true;
  fullAncestor(program, (node, _state, ancestors) => {
    const parent = ancestors.at(-2) as AnyNode;
    let differs = false;
    if (node.type === "ThisExpression") differs = ancestors.some(isFunction);
    else if (node.type === "FunctionDeclaration")
      differs = parent !== program && !isFunction(ancestors.at(-3) ?? program);
    else if (node.type === "MemberExpression") {
      const property = getPropertyName(node);
      const isModuleExports = property === "exports" && globalReferences.get(node.object)?.identifier.name === "module";
      // A write to a read-only property is ignored in sloppy mode, and only sloppy functions have these properties.
      differs =
        (isWriteTarget(node, parent, ancestors.at(-3)) && !isModuleExports) ||
        property === "caller" ||
        property === "arguments";
    }
    // A function declaration's own directive does not change how it is hoisted, so `node` is left out.
    isDependent ||=
      differs &&
      !ancestors.slice(0, -1).some((ancestor) => ancestor.type.startsWith("Class") || hasStrictDirective(ancestor));
  });
  return isDependent;
}

function isWriteTarget(node: AnyNode, parent: AnyNode, grandparent: AnyNode | undefined): boolean {
  if (parent.type === "ChainExpression") return grandparent?.type === "UnaryExpression";
  if (parent.type === "UnaryExpression") return parent.operator === "delete";
  if (/^(Assignment(Expression|Pattern)|For(In|Of)Statement)$/.test(parent.type))
    return (parent as { left: AnyNode }).left === node;
  return /^(UpdateExpression|ArrayPattern|ObjectPattern|RestElement)$/.test(parent.type);
}

function createSloppyFunction(file: ParsedFile): Pick<FileNode, "code" | "sloppyCode"> {
  const strictFunctions = findMovableFunctions(file).flatMap((node) => {
    const text = file.output.slice(node.start, node.end);
    return isValidInModule(text) ? [{ node, text }] : [];
  });
  for (const [index, { node }] of strictFunctions.entries()) {
    file.output.overwrite(node.start, node.end, ` ${STRICT_FUNCTIONS}[${index}]`);
  }
  return {
    sloppyCode: `function(${PARAMETERS},${STRICT_FUNCTIONS}){\n${file.output}\n}`,
    code: `function(${PARAMETERS}){${CONTEXT}.compile().call(this,${PARAMETERS},[${strictFunctions.map(({ text }) => text)}])}`,
  };
}

/**
 * Finds the strict functions that a top-level call receives, such as a UMD factory, and that share no variable with the
 * sloppy code. They hold most of such a file, and can stay in the bundle's text, which the guest compiles only once.
 */
function findMovableFunctions({ program, scopes, globalReferences }: ParsedFile): AnyNode[] {
  const isUnsafe = globalReferences
    .values()
    .some(
      (reference) =>
        reference.identifier.name === "eval" ||
        (reference.isWrite() && WRAPPER_VARIABLES.includes(reference.identifier.name)),
    );
  if (isUnsafe) return [];
  return program.body.flatMap((statement) => {
    const expression = statement.type === "ExpressionStatement" ? statement.expression : undefined;
    const call = expression?.type === "UnaryExpression" ? expression.argument : expression;
    return (call?.type === "CallExpression" ? call.arguments : []).filter(
      (node) =>
        node.type === "FunctionExpression" &&
        hasStrictDirective(node) &&
        scopes.acquire(node as never)?.through.every(({ identifier }) => globalReferences.has(identifier as AnyNode)),
    );
  });
}
