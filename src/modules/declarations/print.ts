import { ts } from "ts-morph";
import { isContainer, type NameTable } from "./names.ts";

/** Prints `node` with its comments, as a member of a namespace in the bundled file. */
export function printDeclaration(node: ts.Node, names: NameTable): string {
  const text = node.getSourceFile().text;
  if (ts.isImportTypeNode(node) && ts.isLiteralTypeNode(node.argument) && ts.isStringLiteral(node.argument.literal)) {
    const module = names.getImportedName(node.argument.literal);
    const path = node.qualifier ? `.${node.qualifier.getText()}` : "";
    return ` ${node.isTypeOf ? "typeof " : ""}${module}${path}${node.typeArguments ? `<${node.typeArguments.map((type) => printDeclaration(type, names)).join(",")}>` : ""}`;
  }
  let output = "";
  let offset = node.pos;
  const isTopLevel = isContainer(ts.isModuleBlock(node.parent) ? node.parent.parent : node.parent);
  ts.forEachChild(node, (child) => {
    const isRemoved =
      isTopLevel &&
      [ts.SyntaxKind.ExportKeyword, ts.SyntaxKind.DefaultKeyword, ts.SyntaxKind.DeclareKeyword].includes(child.kind);
    output +=
      text.slice(offset, child.pos) +
      (isRemoved ? text.slice(child.pos, child.getStart()) : printDeclaration(child, names));
    offset = child.end;
  });
  output += text.slice(offset, node.end);
  const isAnonymous = (ts.isFunctionDeclaration(node) || ts.isClassDeclaration(node)) && !node.name;
  return isAnonymous ? output.replace(/^(\s*(?:abstract )?(?:function|class))\b/m, "$1 $$default") : output;
}
