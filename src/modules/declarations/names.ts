import { isBuiltin } from "node:module";
import { ts } from "ts-morph";
import { isPlatformFile } from "./program.ts";

/** A node that contains a module's declarations: a file, or an ambient `declare module "x"`. */
export type DeclarationContainer = ts.SourceFile | ts.ModuleDeclaration;

export function isContainer(node: ts.Node): node is DeclarationContainer {
  if (ts.isSourceFile(node)) return true;
  return ts.isModuleDeclaration(node) && ts.isStringLiteral(node.name) && !ts.isExternalModule(node.getSourceFile());
}

export interface NameTable {
  /** The generated identifier of each referenced built-in module. */
  builtins: Map<string, string>;
  /** The modules that are referenced as namespaces, by the generated name of that namespace. */
  namespaceExports: Map<string, ts.Symbol>;
  getContainerId(container: DeclarationContainer): number;
  getModuleSymbol(container: DeclarationContainer): ts.Symbol | undefined;
  getExportAssignment(module: ts.Symbol): ts.Symbol | undefined;
  getImportedName(specifier: ts.StringLiteral): string;
  getNamespaceName(node: ts.ModuleDeclaration): string;
  createBinding(name: string, symbol: ts.Symbol): string;
}

/** Assigns names in the bundled file: container N's declarations are in the namespace `$mN`, and its exports in `$eN`. */
export function createNameTable(checker: ts.TypeChecker): NameTable {
  const builtins = new Map<string, string>();
  const namespaceExports = new Map<string, ts.Symbol>();
  const ids = new Map<DeclarationContainer, number>();
  const getContainerId = (container: DeclarationContainer): number => ids.getOrInsert(container, ids.size);
  const getModuleSymbol = (container: DeclarationContainer): ts.Symbol | undefined =>
    checker.getSymbolAtLocation(ts.isSourceFile(container) ? container : container.name);
  const getImportedName = (specifier: ts.StringLiteral): string =>
    isBuiltin(specifier.text)
      ? getBuiltinName(specifier.text)
      : getQualifiedName(checker.getSymbolAtLocation(specifier) ?? throwMissingTypes(specifier));
  const getBuiltinName = (name: string): string => builtins.getOrInsert(name, `$n${builtins.size}`);
  const getExportAssignment = (module: ts.Symbol): ts.Symbol | undefined =>
    module.exports?.get(ts.InternalSymbolName.ExportEquals);
  const throwMissingTypes = (node: ts.Node): never => {
    throw new Error(`cannot find the types of ${node.getText()} in ${node.getSourceFile().fileName}`);
  };

  /** Returns the qualified name of `symbol` in the bundled file. */
  function getQualifiedName(symbol: ts.Symbol): string {
    const node = symbol.declarations?.find(ts.isSourceFile) ?? symbol.declarations?.[0];
    if (!node) throw new Error(`cannot find the declaration of "${symbol.name}"`);
    if (symbol.flags & ts.SymbolFlags.Alias) {
      const statement = ts.findAncestor(node, ts.isStatement);
      const specifier = statement && getModuleSpecifier(statement);
      if (specifier && isBuiltin(specifier.text)) {
        if (ts.isImportSpecifier(node) || ts.isExportSpecifier(node))
          return `${getBuiltinName(specifier.text)}.${(node.propertyName ?? node.name).text}`;
        return getBuiltinName(specifier.text);
      }
      const target = checker.getImmediateAliasedSymbol(symbol);
      return target?.declarations?.length ? getQualifiedName(target) : throwMissingTypes(statement ?? node);
    }
    if (isContainer(node)) {
      if (!ts.isSourceFile(node) && isBuiltin(node.name.text)) return getBuiltinName(node.name.text);
      const assignedExport = getExportAssignment(symbol);
      if (assignedExport) return getQualifiedName(assignedExport);
      namespaceExports.set(`$e${getContainerId(node)}`, symbol);
      return `$e${getContainerId(node)}`;
    }
    const name = ts.isExportAssignment(node) ? "$default" : (ts.getNameOfDeclaration(node)?.getText() ?? "$default");
    const owner = ts.findAncestor(
      node.parent,
      (ancestor) => ts.isSourceFile(ancestor) || ts.isModuleDeclaration(ancestor),
    );
    if (owner && ts.isModuleDeclaration(owner))
      return owner.flags & ts.NodeFlags.GlobalAugmentation ? name : `${getNamespaceName(owner)}.${name}`;
    const file = node.getSourceFile();
    return !isPlatformFile(file.fileName) && ts.isExternalModule(file) ? `$m${getContainerId(file)}.${name}` : name;
  }

  /** Returns the namespace that receives the members of a namespace or an augmentation. */
  function getNamespaceName(node: ts.ModuleDeclaration): string {
    const symbol = checker.getSymbolAtLocation(node.name) ?? throwMissingTypes(node.name);
    const container = symbol.declarations?.find(isContainer);
    if (!container || (isBuiltin(node.name.text) && ts.isStringLiteral(node.name))) return getQualifiedName(symbol);
    return getExportAssignment(symbol) && !isContainer(node)
      ? getQualifiedName(symbol)
      : `$m${getContainerId(container)}`;
  }

  /** Returns a statement that binds `name` to `symbol`: an import alias, or a constant for a property. */
  function createBinding(name: string, symbol: ts.Symbol): string {
    const target = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    const node = target.declarations?.[0];
    if (node && !ts.isExportAssignment(node) && target.flags & (ts.SymbolFlags.Property | ts.SymbolFlags.Method)) {
      let module = getModuleSymbol(ts.findAncestor(node, isContainer) as DeclarationContainer);
      // The last import in the alias chain names the module that has the property.
      let alias: ts.Symbol | undefined = symbol;
      for (; alias && alias.flags & ts.SymbolFlags.Alias; alias = checker.getImmediateAliasedSymbol(alias)) {
        const statement = ts.findAncestor(alias.declarations?.[0], ts.isStatement);
        const specifier = statement && getModuleSpecifier(statement);
        module = (specifier && checker.getSymbolAtLocation(specifier)) ?? module;
      }
      return `const ${name}: typeof ${getQualifiedName(module ?? throwMissingTypes(node))}.${target.name};`;
    }
    return `import ${name} = ${getQualifiedName(symbol)};`;
  }

  return {
    builtins,
    namespaceExports,
    getContainerId,
    getModuleSymbol,
    getExportAssignment,
    getImportedName,
    getNamespaceName,
    createBinding,
  };
}

function getModuleSpecifier(node: ts.Node): ts.StringLiteral | undefined {
  const specifier =
    ts.isImportDeclaration(node) || ts.isExportDeclaration(node)
      ? node.moduleSpecifier
      : ts.isImportEqualsDeclaration(node) && ts.isExternalModuleReference(node.moduleReference)
        ? node.moduleReference.expression
        : undefined;
  return specifier && ts.isStringLiteral(specifier) ? specifier : undefined;
}
