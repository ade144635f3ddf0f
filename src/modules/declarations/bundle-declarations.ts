import { isBuiltin } from "node:module";
import { ts } from "ts-morph";
import { createNameTable, type DeclarationContainer, isContainer, type NameTable } from "./names.ts";
import { printDeclaration } from "./print.ts";
import { isPlatformFile } from "./program.ts";

/** Bundles the declaration files of `program` into one, which has the exports of `entry`. */
export function bundleDeclarations(program: ts.Program, entry: ts.Symbol | undefined): string {
  const checker = program.getTypeChecker();
  const names = createNameTable(checker);
  const printExports = (module: ts.Symbol): string =>
    checker
      .getExportsOfModule(module)
      .filter((symbol) => !(symbol.flags & ts.SymbolFlags.Prototype))
      .map((symbol, index) => `${names.createBinding(`$${index}`, symbol)} export { $${index} as ${symbol.name} };`)
      .join("\n");
  const blocks = program
    .getSourceFiles()
    .flatMap((file) => (isPlatformFile(file.fileName) ? [] : printBlocks(file, checker, names)));
  const assignedExport = entry && names.getExportAssignment(entry);
  blocks.push(
    entry ? printExports(entry).replace(/^const /gm, "declare const ") : "",
    assignedExport
      ? `${toTopLevelBinding(names.createBinding("$whole", assignedExport))} export default $whole;`
      : "export {};",
  );
  for (const [name, module] of names.namespaceExports)
    blocks.push(`declare namespace ${name} {\n${printExports(module)}\n}`);
  const builtinImports = [...names.builtins].map(
    ([name, id]) => `import ${id} = require("node:${name.replace(/^node:/, "")}");`,
  );
  return `${[...builtinImports, ...new Set(blocks)]
    .join("\n")
    .replaceAll("\r\n", "\n")
    .replace(/^\/\/\/ *<reference.*$/gm, "")}\n`;
}

/** Returns the namespace for `container`, followed by the modules and globals that it declares or augments. */
function printBlocks(container: DeclarationContainer, checker: ts.TypeChecker, names: NameTable): string[] {
  const statements = getStatements(container);
  const isGlobal = ts.isSourceFile(container) && !ts.isExternalModule(container);
  const locals = isGlobal ? [] : getLocalSymbols(container, checker);
  const bindSymbol = (symbol: ts.Symbol): string => names.createBinding(symbol.name, symbol);
  const printAll = (nodes: readonly ts.Node[]): string => nodes.map((node) => printDeclaration(node, names)).join("");
  const scope = isGlobal
    ? "global"
    : `namespace ${ts.isSourceFile(container) ? `$m${names.getContainerId(container)}` : names.getNamespaceName(container)}`;
  const imports = locals.filter((symbol) => symbol.flags & ts.SymbolFlags.Alias).map(bindSymbol);
  const body = printAll(statements.filter((node) => !isHoistedDeclaration(node) && !isImportOrExport(node)));
  const blocks = [`declare ${scope} {\n${imports.join("\n")}\n${body}\n}`];
  for (const node of statements.filter(isHoistedDeclaration)) {
    if (ts.isStringLiteral(node.name) && isBuiltin(node.name.text)) continue;
    if (isContainer(node as ts.Node)) {
      blocks.push(...printBlocks(node, checker, names));
      continue;
    }
    const members = printAll(getStatements(node));
    const ownExports = checker.getSymbolAtLocation(node.name)?.exports;
    const used = locals
      .filter((symbol) => !ownExports?.has(symbol.escapedName) && members.includes(symbol.name))
      .map(bindSymbol);
    if (ts.isStringLiteral(node.name))
      blocks.push(`declare namespace ${names.getNamespaceName(node)} {\n${used.join("\n")}${members}\n}`);
    else blocks.push(...used.map(toTopLevelBinding), `declare global {${members}\n}`);
  }
  return blocks;
}

function toTopLevelBinding(binding: string): string {
  return binding.replace(/^const /, "declare const ");
}

function getStatements(container: DeclarationContainer): readonly ts.Statement[] {
  if (ts.isSourceFile(container)) return container.statements;
  return container.body && ts.isModuleBlock(container.body) ? container.body.statements : [];
}

/** Returns the symbols that `container` declares or imports under a local name. */
function getLocalSymbols(container: DeclarationContainer, checker: ts.TypeChecker): ts.Symbol[] {
  const statements = new Set(getStatements(container));
  const isLocal = (node: ts.Node): boolean =>
    statements.has(ts.findAncestor(node, ts.isStatement) as ts.Statement) &&
    ![ts.isExportSpecifier, ts.isNamespaceExport, ts.isNamespaceExportDeclaration, ts.isExportAssignment].some(
      (matches) => matches(node),
    );
  return checker
    .getSymbolsInScope(container, ts.SymbolFlags.ModuleMember)
    .filter((symbol) => symbol.name !== "default" && symbol.declarations?.some(isLocal));
}

function isHoistedDeclaration(node: ts.Node): node is ts.ModuleDeclaration {
  return (
    ts.isModuleDeclaration(node) && (ts.isStringLiteral(node.name) || !!(node.flags & ts.NodeFlags.GlobalAugmentation))
  );
}

function isImportOrExport(node: ts.Node): boolean {
  return [
    ts.isImportDeclaration,
    ts.isImportEqualsDeclaration,
    ts.isExportDeclaration,
    ts.isExportAssignment,
    ts.isNamespaceExportDeclaration,
  ].some((matches) => matches(node));
}
