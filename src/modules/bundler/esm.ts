import type {
  AnyNode,
  ExportAllDeclaration,
  ExportDefaultDeclaration,
  ExportNamedDeclaration,
  ImportDeclaration,
} from "acorn";
import { fullAncestor } from "acorn-walk";
import type { Variable } from "eslint-scope";
import type { EsmInterface, FileNode, Request } from "./model.ts";
import { getPosition } from "./references.ts";
import { CONTEXT, getName, getString, isFunction, type ParsedFile } from "./syntax.ts";

const TRIVIA = String.raw`(?:\s|/\*[\s\S]*?\*/|//.*)*`;
const EXPORT_DEFAULT = new RegExp(`^export${TRIVIA}default`);
const FUNCTION_KEYWORDS = new RegExp(`^(?:async${TRIVIA})?function${TRIVIA}\\*?`);
const DEFAULT_VARIABLE = `${CONTEXT}_default`;
const COMMONJS_VARIABLES = { require: "require", __dirname: "meta.dirname", __filename: "meta.filename" };

/**
 * Converts an ES module to a function body, in the manner of System.register: imports become variables that the
 * loader assigns, and each write to an exported variable is published. No identifier is renamed.
 */
export function convertEsm(
  file: ParsedFile,
  options: { allowCommonJsVariables: boolean },
): Pick<FileNode, "code" | "requests" | "exportNames" | "esm"> {
  const { text, program, scopes, output } = file;
  const requests: Request[] = [];
  const imports = new Map<string, EsmInterface["imports"][number]>();
  const esm: EsmInterface = {
    imports: [],
    mutableNames: new Set(),
    capturedNames: listCapturedNames(file),
    prologue: "",
    reexports: new Map(),
    starExports: [],
    isBarrel: true,
  };
  /** Local variable names by export name. */
  const exports = new Map<string, string>();
  const prologue: string[] = [];

  function addRequest({
    source,
    attributes,
  }: ImportDeclaration | ExportNamedDeclaration | ExportAllDeclaration): Request {
    const type = getString(attributes.find(({ key }) => getName(key) === "type")?.value);
    requests.push({
      specifier: getString(source) as string,
      kind: "import-statement",
      type,
      getPosition: () => getPosition(text, source as AnyNode),
      isEager: true,
    });
    return requests.at(-1) as Request;
  }

  function convertDefaultExport({ start, end, declaration }: ExportDefaultDeclaration): void {
    const keywordsEnd = start + (EXPORT_DEFAULT.exec(text.slice(start, end))?.[0].length ?? 0);
    const id = declaration.type.endsWith("Declaration") ? (declaration as { id?: { name: string } }).id : undefined;
    exports.set("default", id?.name ?? DEFAULT_VARIABLE);
    if (id) return void output.update(start, keywordsEnd, ";");
    if (declaration.type === "FunctionDeclaration") {
      const keywords = FUNCTION_KEYWORDS.exec(text.slice(declaration.start, end))?.[0] ?? "";
      output.update(start, keywordsEnd, ";").appendLeft(declaration.start + keywords.length, ` ${DEFAULT_VARIABLE}`);
      prologue.push(`globalThis.Object.defineProperty(${DEFAULT_VARIABLE},"name",{value:"default"});`);
      return void prologue.push(createPublishCall("default", DEFAULT_VARIABLE));
    }
    // The property gives an anonymous function or class the name "default".
    const isAnonymous = isFunction(declaration as AnyNode) || declaration.type.startsWith("Class");
    output.update(start, keywordsEnd, `;${CONTEXT}.publish("default",${isAnonymous ? "{default:" : ""}`);
    output.appendLeft(text[end - 1] === ";" ? end - 1 : end, isAnonymous ? "}.default);" : ");");
  }

  for (const node of program.body) {
    if (node.type === "ImportDeclaration") {
      const request = addRequest(node);
      esm.isBarrel &&= node.specifiers.length > 0;
      for (const specifier of node.specifiers) {
        const name = specifier.type === "ImportSpecifier" ? getName(specifier.imported) : "default";
        imports.set(specifier.local.name, {
          localName: specifier.local.name,
          request,
          name: specifier.type === "ImportNamespaceSpecifier" ? undefined : name,
        });
      }
    } else if (node.type === "ExportAllDeclaration") {
      if (node.exported) esm.reexports.set(getName(node.exported), { request: addRequest(node) });
      else esm.starExports.push(addRequest(node));
    } else if (node.type === "ExportNamedDeclaration" && !node.declaration) {
      const request = node.source && addRequest(node);
      for (const { local, exported } of node.specifiers) {
        if (request) esm.reexports.set(getName(exported), { request, name: getName(local) });
        else exports.set(getName(exported), getName(local));
      }
    } else {
      esm.isBarrel = false;
      if (node.type === "ExportDefaultDeclaration") convertDefaultExport(node);
      else if (node.type === "ExportNamedDeclaration" && node.declaration) {
        output.update(node.start, node.declaration.start, ";");
        // A function declaration also declares its parameters.
        const variables = scopes
          .getDeclaredVariables(node.declaration as never)
          .filter(({ scope }) => scope.type === "module");
        for (const { name } of variables) exports.set(name, name);
      }
      continue;
    }
    output.update(node.start, node.end, ";");
  }

  for (const [exportName, localName] of exports) {
    const imported = imports.get(localName);
    if (!imported) continue;
    esm.reexports.set(exportName, imported);
    exports.delete(exportName);
  }
  prologue.push(...publishWrites(file, exports, esm.mutableNames));
  if (options.allowCommonJsVariables) {
    const globalNames = new Set(file.globalReferences.values().map(({ identifier }) => identifier.name));
    for (const [name, property] of Object.entries(COMMONJS_VARIABLES)) {
      if (globalNames.has(name)) prologue.push(`var ${name}=${CONTEXT}.${property};`);
    }
  }
  esm.imports = [...imports.values()];
  esm.prologue = prologue.join("");
  return { code: `${output}`, requests, exportNames: [...exports.keys()], esm };
}

function getModuleVariables({ scopes }: ParsedFile): Map<string, Variable> {
  return scopes.scopes.find(({ type }) => type === "module")?.set as Map<string, Variable>;
}

function listCapturedNames(file: ParsedFile): string[] {
  const isCaptured = ({ defs, references }: Variable): boolean =>
    defs[0]?.type !== "ImportBinding" && references.some(({ from }) => from.variableScope.type !== "module");
  return [...getModuleVariables(file).values().filter(isCaptured)].map(({ name }) => name);
}

function createPublishCall(exportName: string, localName: string): string {
  return `${CONTEXT}.publish(${JSON.stringify(exportName)},${localName});`;
}

/** Publishes each exported variable after its declaration and every assignment. Returns statements for the prologue. */
function publishWrites(file: ParsedFile, exports: Map<string, string>, mutableNames: Set<string>): string[] {
  const prologue: string[] = [];
  const { program, output } = file;
  const variables = getModuleVariables(file);
  /** The name of the function to call after a write, by the identifier that is written. */
  const writes = new Map<unknown, string>();
  const findStatement = (offset: number): AnyNode => program.body.find(({ end }) => offset < end) as AnyNode;
  for (const [localName, entries] of Map.groupBy(exports, ([, localName]) => localName)) {
    const variable = variables.get(localName);
    if (!variable) continue;
    const calls = entries.map(([exportName]) => createPublishCall(exportName, localName)).join("");
    for (const { type, name } of variable.defs) {
      if (type === "FunctionName") prologue.push(calls);
      else output.appendRight(findStatement((name as AnyNode).start).end, `;${calls}`);
    }
    const assignments = variable.references.filter((reference) => reference.isWrite() && !reference.init);
    if (assignments.length === 0) continue;
    for (const [exportName] of entries) mutableNames.add(exportName);
    const publisher = `${CONTEXT}_publish_${localName}`;
    prologue.push(`function ${publisher}(${CONTEXT}_value){${calls}return ${CONTEXT}_value}`);
    for (const { identifier } of assignments) writes.set(identifier, publisher);
  }
  if (writes.size === 0) return prologue;
  const wrappers = new Map<AnyNode, Set<string>>();
  fullAncestor(program, (node, _state, ancestors) => {
    const publisher = writes.get(node);
    const writer =
      publisher && ancestors.findLast(({ type }) => /^(Assignment|Update)Expression$|^For(In|Of)Statement$/.test(type));
    if (writer) wrappers.getOrInsert(writer, new Set()).add(publisher);
    // This visitor runs after a node's children, so inner writes are wrapped first.
    for (const name of wrappers.get(node) ?? []) {
      if ("body" in node) {
        const body = node.body as AnyNode;
        output.prependRight(body.start, `{${name}();`).appendLeft(body.end, "}");
      } else output.prependRight(node.start, ` ${name}(`).appendLeft(node.end, ")");
    }
    // Automatic semicolon insertion may not apply after the added parenthesis.
    if (node.type === "ExpressionStatement" && node.end === node.expression.end && wrappers.has(node.expression)) {
      output.appendLeft(node.end, ";");
    }
  });
  return prologue;
}
