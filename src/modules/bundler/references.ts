import { type AnyNode, getLineInfo } from "acorn";
import { fullAncestor } from "acorn-walk";
import type { Request } from "./model.ts";
import { CONTEXT, getPropertyName, getString, isFunction, type ParsedFile } from "./syntax.ts";

/** How a file refers to other files, apart from its import declarations. */
export interface References {
  requests: Request[];
  /** It uses `__dirname`, `__filename` or `import.meta`, other than to call `createRequire`. */
  usesLocation: boolean;
  /** The kinds of request that it may make with a computed specifier. */
  computedKinds: Set<Request["kind"]>;
  /** Its short string literals. */
  literals: Set<string>;
  /** The relative prefixes of its computed strings: `./locale/` in `"./locale/" + name`. */
  prefixes: Set<string>;
  hasTopLevelAwait: boolean;
}

const MAX_LITERAL_LENGTH = 200;
const CONDITIONAL_NODE =
  /Function|^(If|Switch|Try|For\w*|While)Statement|^(Conditional|Logical)Expression|^PropertyDefinition/;

export function getPosition(text: string, node: AnyNode): string {
  const { line, column } = getLineInfo(text, node.start);
  return `${line}:${column + 1}`;
}

/** Collects the references of `file`, and redirects to the loader those that a bundle or Deno would change. */
export function rewriteReferences(file: ParsedFile): References {
  const { text, program, globalReferences, output } = file;
  const references: References = {
    requests: [],
    usesLocation: false,
    computedKinds: new Set(),
    literals: new Set(),
    prefixes: new Set(),
    hasTopLevelAwait: false,
  };
  const requireIdentifiers = findRequireIdentifiers(file);
  const fileApis: AnyNode[] = [];
  const isGlobal = (node: AnyNode, name: string): boolean => globalReferences.get(node)?.identifier.name === name;
  const isRequire = (node: AnyNode): boolean =>
    requireIdentifiers.has(node) ||
    isCreateRequireCall(node) ||
    (node.type === "MemberExpression" && getPropertyName(node) === "require" && isGlobal(node.object, "module"));

  function addRequest(argument: AnyNode | undefined, ancestors: AnyNode[], fields: Omit<Request, "specifier">): void {
    const specifier = getString(argument);
    if (specifier === undefined) return void references.computedKinds.add(fields.kind);
    const isOptional = ancestors.some(
      (node, index) => node.type === "TryStatement" && node.block === ancestors[index + 1],
    );
    const isEager =
      fields.kind === "require-call" &&
      !fields.isPathOnly &&
      !ancestors.some(({ type }) => CONDITIONAL_NODE.test(type));
    references.requests.push({
      specifier,
      isOptional,
      isEager,
      getPosition: () => getPosition(text, argument as AnyNode),
      ...fields,
    });
  }

  function recordLocation(ancestors: AnyNode[]): void {
    references.usesLocation ||= !ancestors.some(isCreateRequireCall);
  }

  function visitRequire(node: AnyNode, ancestors: AnyNode[]): void {
    const [grandparent, parent] = [ancestors.at(-3), ancestors.at(-2)];
    const property = getPropertyName(parent);
    if (parent?.type === "CallExpression" && parent.callee === node) {
      addRequest(parent.arguments[0], ancestors, { kind: "require-call" });
    } else if (property === "resolve" && grandparent?.type === "CallExpression") {
      references.usesLocation = true;
      addRequest(grandparent.arguments[0], ancestors, { kind: "require-call", isPathOnly: true });
    } else if (parent?.type !== "UnaryExpression" && property !== "main" && property !== "cache") {
      // The function escapes, so it may be called with anything.
      references.computedKinds.add("require-call");
    }
  }

  fullAncestor(program, (node, _state, ancestors) => {
    const parent = ancestors.at(-2);
    if (isRequire(node)) visitRequire(node, ancestors);
    if (isAwait(node) && !ancestors.some(isFunction)) references.hasTopLevelAwait = true;
    const literal = getString(node);
    if (literal !== undefined && literal.length <= MAX_LITERAL_LENGTH) references.literals.add(literal);
    const prefix = getPrefix(node);
    if (prefix && /^\.\.?\//.test(prefix)) references.prefixes.add(prefix);
    if (node.type === "Identifier") {
      if (isGlobal(node, "__dirname") || isGlobal(node, "__filename")) recordLocation(ancestors);
      if (isGlobal(node, "eval")) references.computedKinds.add("require-call");
      const isFetchCall = isGlobal(node, "fetch") && parent?.type === "CallExpression";
      if (isFetchCall || (isGlobal(node, "Deno") && getPropertyName(parent)?.startsWith("read"))) fileApis.push(node);
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      recordLocation(ancestors);
      output.update(node.start, node.end, `${CONTEXT}.meta`);
      const call = ancestors.at(-3);
      if (getPropertyName(parent) === "resolve" && call?.type === "CallExpression") {
        addRequest(call.arguments[0], ancestors, { kind: "dynamic-import", isPathOnly: true });
      }
    } else if (node.type === "MemberExpression" && !node.computed && getPropertyName(node) === "__proto__") {
      // Deno disables this accessor. A wrapper would end the short-circuiting of an optional chain.
      if (node.object.type === "Super" || ancestors.some(({ type }) => type === "ChainExpression")) return;
      if (parent?.type === "UnaryExpression" && parent.operator === "delete") return;
      const isConstructed = ancestors.some(
        (ancestor) => ancestor.type === "NewExpression" && ancestor.callee.start === node.start,
      );
      output.prependRight(node.start, ` ${isConstructed ? "(" : ""}${CONTEXT}.wrapPrototype(`);
      output.appendLeft(text.lastIndexOf(".", node.property.start), isConstructed ? "))" : ")");
    } else if (node.type === "ImportExpression") {
      output.update(node.start, node.start + "import".length, `${CONTEXT}.import`);
      addRequest(node.source, ancestors, { kind: "dynamic-import" });
    } else if (node.type === "CallExpression" && getPropertyName(node.callee) === "getBuiltinModule") {
      const callee = node.callee as AnyNode & { object: AnyNode };
      const isProcess =
        getPropertyName(callee.object) === "process" || (callee.object as { name?: string }).name === "process";
      if (isProcess) output.update(callee.start, callee.end, `${CONTEXT}.getBuiltinModule`);
    }
  });
  if (references.usesLocation) for (const { start } of fileApis) output.appendRight(start, `${CONTEXT}.`);
  return references;
}

/** Finds the reads of the global `require`, and of variables that hold a result of `createRequire`. */
function findRequireIdentifiers({ scopes, globalReferences }: ParsedFile): Set<AnyNode> {
  const created = scopes.scopes
    .flatMap(({ variables }) => variables)
    .filter(({ references }) =>
      references.some(({ writeExpr }) => writeExpr && isCreateRequireCall(writeExpr as AnyNode)),
    )
    .flatMap(({ references }) => references);
  const global = globalReferences.values().filter(({ identifier }) => identifier.name === "require");
  return new Set(
    [...created, ...global].filter((reference) => reference.isRead()).map(({ identifier }) => identifier as AnyNode),
  );
}

function isCreateRequireCall(node: AnyNode): boolean {
  if (node.type !== "CallExpression") return false;
  // TypeScript compiles the call to `(0, module_1.createRequire)(...)`.
  const callee = node.callee.type === "SequenceExpression" ? node.callee.expressions.at(-1) : node.callee;
  return (callee?.type === "Identifier" ? callee.name : getPropertyName(callee)) === "createRequire";
}

function getPrefix(node: AnyNode): string | undefined {
  if (node.type === "BinaryExpression" && node.operator === "+") return getString(node.left);
  return node.type === "TemplateLiteral" && node.expressions.length > 0 ? node.quasis[0]?.value.raw : undefined;
}

function isAwait(node: AnyNode): boolean {
  if (node.type === "ForOfStatement") return node.await;
  return node.type === "AwaitExpression" || (node.type === "VariableDeclaration" && node.kind === "await using");
}
