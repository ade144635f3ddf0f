import { type CallExpression, Node, Project, SyntaxKind } from "ts-morph";

const PACKAGE_NAMES = ["pedelec-runtime", "@kaoruisaac/pedelec"];
const FUNCTION_NAME = "defineRuntimeModule";

/** One `defineRuntimeModule` call. `start` and `end` span its `entry` property, or the call if it has none. */
export interface ModuleDefinition {
  name?: string;
  /** Absent when it is not a literal. */
  entry?: string;
  start: number;
  end: number;
  line: number;
}

/** Finds the calls that have no `prepared` property. The extension of `fileName` selects the syntax. */
export function findDefinitions(code: string, fileName: string): ModuleDefinition[] {
  const project = new Project({
    useInMemoryFileSystem: true,
    skipLoadingLibFiles: true,
    compilerOptions: { allowJs: true, noLib: true, noResolve: true },
  });
  // ts-morph drops a BOM, which would shift every offset.
  const file = project.createSourceFile(fileName, code.replace(/^\uFEFF/, " "));
  return file.getDescendantsOfKind(SyntaxKind.CallExpression).filter(isDefineCall).flatMap(readDefinition);
}

function readDefinition(call: CallExpression): ModuleDefinition[] {
  const options = unwrapExpression(call.getArguments()[0])?.asKind(SyntaxKind.ObjectLiteralExpression);
  const findProperty = (key: string): Node | undefined =>
    options?.getProperties().findLast((item) => item.getSymbol()?.getName() === key);
  const getString = (key: string): string | undefined =>
    getStringLiteral(findProperty(key)?.asKind(SyntaxKind.PropertyAssignment)?.getInitializer());
  if (findProperty("prepared")) return [];
  const spanNode = findProperty("entry") ?? call;
  const span = { start: spanNode.getStart(), end: spanNode.getEnd(), line: spanNode.getStartLineNumber() };
  return [{ name: getString("name"), entry: getString("entry"), ...span }];
}

/** Resolves bindings, so that a renamed import matches and a local variable that shadows the import does not. */
function isDefineCall(call: CallExpression): boolean {
  const callee = unwrapExpression(call.getExpression());
  if (Node.isPropertyAccessExpression(callee))
    return callee.getName() === FUNCTION_NAME && isSdkNamespace(callee.getExpression());
  if (Node.isElementAccessExpression(callee)) {
    return getStringLiteral(callee.getArgumentExpression()) === FUNCTION_NAME && isSdkNamespace(callee.getExpression());
  }
  const binding = findImportBinding(callee);
  return Node.isImportSpecifier(binding) && binding.getName() === FUNCTION_NAME;
}

function isSdkNamespace(node: Node): boolean {
  return Node.isNamespaceImport(findImportBinding(unwrapExpression(node)));
}

function findImportBinding(node: Node | undefined): Node | undefined {
  const binding = Node.isIdentifier(node) ? node.getSymbol()?.getDeclarations()[0] : undefined;
  const specifier = binding?.getFirstAncestorByKind(SyntaxKind.ImportDeclaration)?.getModuleSpecifierValue();
  return specifier && PACKAGE_NAMES.includes(specifier) ? binding : undefined;
}

function getStringLiteral(wrapped: Node | undefined): string | undefined {
  const node = unwrapExpression(wrapped);
  return Node.isStringLiteral(node) || Node.isNoSubstitutionTemplateLiteral(node) ? node.getLiteralText() : undefined;
}

function unwrapExpression(node: Node | undefined): Node | undefined {
  const isWrapper =
    Node.isParenthesizedExpression(node) || Node.isAsExpression(node) || Node.isSatisfiesExpression(node);
  return isWrapper ? unwrapExpression(node.getExpression()) : node;
}
