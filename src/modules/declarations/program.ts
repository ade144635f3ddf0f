import { createRequire, isBuiltin } from "node:module";
import { dirname, join } from "node:path";
import { getLibFiles } from "@ts-morph/common";
import { ts } from "ts-morph";
import { isPathSpecifier, listLookups } from "../lookups.ts";
import { applyAliases, type ModuleSource } from "../source.ts";

const NODE_TYPES = createRequire(import.meta.url).resolve("@types/node/index.d.ts");
const TEXT_DECLARATION_PATH = "/$text.d.ts";
const INSTALLED_SCRIPT = /\/node_modules\/.*\.[cm]?js$/;
const OPTIONS: ts.CompilerOptions = {
  target: ts.ScriptTarget.ESNext,
  module: ts.ModuleKind.Preserve,
  moduleResolution: ts.ModuleResolutionKind.Bundler,
  jsx: ts.JsxEmit.Preserve,
  newLine: ts.NewLineKind.LineFeed,
  strict: true,
  allowJs: true,
  maxNodeModuleJsDepth: 100,
  declaration: true,
  emitDeclarationOnly: true,
  skipLibCheck: true,
  types: [],
  // A reference to "node" finds the same types as the checker, whichever the project has installed.
  typeRoots: [dirname(dirname(NODE_TYPES))],
};

/** The platform's declaration files never change, so each thread parses them once. */
const platformFiles = new Map<string, ts.SourceFile | undefined>();

/** Resolves `specifier` to a declaration file or a source. Node's built-in types are not bundled. */
function resolveTypes(source: ModuleSource, specifier: string, importer: string): ts.ResolvedModuleFull | undefined {
  if (isBuiltin(specifier)) return undefined;
  return ts.resolveModuleName(applyAliases(source, specifier), importer, OPTIONS, ts.sys).resolvedModule;
}

/** Returns a package's declared types, or for a local entry the bundled file or its sibling `.d.ts`. */
function resolveRootFile(source: ModuleSource): string | undefined {
  const importer = join(source.from, "importer.ts");
  const name = applyAliases(source, source.specifier);
  const isLocal = isPathSpecifier(name);
  const resolved = isLocal && source.file ? undefined : resolveTypes(source, source.specifier, importer);
  if (resolved || !source.file) return resolved?.resolvedFileName;
  const sibling = resolveTypes({ ...source, aliases: [] }, source.file, importer);
  return sibling?.extension.startsWith(".d.") ? sibling.resolvedFileName : source.file;
}

/** Whether `fileName` declares ECMAScript's or Node's types, which the type checker already has. */
export function isPlatformFile(fileName: string): boolean {
  return /^\/\$lib\/|\/(@types\/node|undici-types)\//.test(fileName);
}

/** Creates a program of only declaration files, in which each source is replaced by its emitted declarations. */
export function createDeclarationProgram(source: ModuleSource): {
  program: ts.Program;
  entry: ts.Symbol | undefined;
  inputs: string[];
  lookups: string[];
} {
  const root = resolveRootFile(source);
  if (!root || !ts.sys.fileExists(root)) throw new Error(`cannot find "${source.specifier}"`);
  const emittedTexts = new Map<string, string>();
  const inputs = new Set<string>();
  const lookups = new Set<string>();
  const addLookups = (specifier: string, directory: string): void => {
    const aliased = applyAliases(source, specifier);
    const typesPackage = `@types/${aliased.replace(/^@([^/]+)\//, "$1__")}`;
    const names = isPathSpecifier(aliased) ? [aliased] : [aliased, typesPackage];
    for (const path of names.flatMap((name) => listLookups(name, directory))) lookups.add(path);
  };
  addLookups(source.specifier, source.from);
  const libs = new Map(getLibFiles().map(({ fileName, text }) => [`/$lib/${fileName}`, text]));
  libs.set(TEXT_DECLARATION_PATH, "declare const text: string;\nexport default text;");
  const unresolved = new Set<ts.StringLiteralLike>();
  const getDeclarationPath = (file: string): string => (emittedTexts.has(`${file}.d.ts`) ? `${file}.d.ts` : file);
  const host = ts.createCompilerHost(OPTIONS, true);
  host.getDefaultLibLocation = () => "/$lib";
  host.getDefaultLibFileName = () => "/$lib/lib.esnext.full.d.ts";
  host.readFile = (file) => {
    const text = libs.get(file) ?? emittedTexts.get(file);
    if (text !== undefined) return text;
    if (!isPlatformFile(file) && ts.sys.fileExists(file)) inputs.add(file);
    return ts.sys.readFile(file);
  };
  // The second program shares the first one's parsed files.
  const parse = host.getSourceFile;
  const parsed = new Map<string, ts.SourceFile | undefined>();
  host.getSourceFile = (file, options) => {
    const cache = file.startsWith("/$lib/") || file.startsWith(dirname(NODE_TYPES)) ? platformFiles : parsed;
    return cache.getOrInsertComputed(file, () => parse(file, options));
  };
  host.resolveModuleNameLiterals = (literals, file) =>
    literals.map((literal) => {
      const { text } = literal;
      if (!isPlatformFile(file) && !isBuiltin(text)) addLookups(text, dirname(file));
      const found = resolveTypes(source, text, file);
      if (!found) {
        // The bundler exports a text file as a string.
        if (text.endsWith(".txt"))
          return { resolvedModule: { resolvedFileName: TEXT_DECLARATION_PATH, extension: ts.Extension.Dts } };
        unresolved.add(literal);
        return { resolvedModule: undefined };
      }
      const name = getDeclarationPath(found.resolvedFileName);
      // The compiler emits nothing for a file that is marked as an external library.
      return {
        resolvedModule: {
          resolvedFileName: name,
          extension: name === found.resolvedFileName ? found.extension : ts.Extension.Dts,
          isExternalLibraryImport: false,
        },
      };
    });
  let program = ts.createProgram([root, NODE_TYPES], OPTIONS, host);
  for (const literal of unresolved) {
    // Types inferred from such an import would be `any`. A `require` may be optional, so it is left to the bundler.
    const { parent } = literal;
    if (!parent || !(ts.isImportDeclaration(parent) ? parent.importClause : ts.isImportTypeNode(parent.parent)))
      continue;
    const file = literal.getSourceFile();
    if (file.isDeclarationFile || isBuiltin(literal.text) || program.getTypeChecker().getSymbolAtLocation(literal))
      continue;
    throw new Error(`${formatLocation(file, literal.getStart())}: cannot find the types of "${literal.text}"`);
  }
  for (const file of program.getSourceFiles().filter((candidate) => !candidate.isDeclarationFile)) {
    if (file.fileName.endsWith(".json")) {
      const checker = program.getTypeChecker();
      const value = file.statements[0];
      const type =
        value && ts.isExpressionStatement(value)
          ? checker.typeToString(
              checker.getTypeAtLocation(value.expression),
              undefined,
              ts.TypeFormatFlags.NoTruncation,
            )
          : "unknown";
      emittedTexts.set(`${file.fileName}.d.ts`, `declare const json: ${type};\nexport = json;`);
      continue;
    }
    const diagnostic =
      program.getSyntacticDiagnostics(file)[0] ??
      program.emit(file, (_, text) => emittedTexts.set(`${file.fileName}.d.ts`, text)).diagnostics[0];
    if (!diagnostic) continue;
    if (!INSTALLED_SCRIPT.test(file.fileName))
      throw new Error(
        `${formatLocation(file, diagnostic.start)}: ${ts.flattenDiagnosticMessageText(diagnostic.messageText, " ")}`,
      );
    emittedTexts.set(`${file.fileName}.d.ts`, createUntypedDeclarations(file, program.getTypeChecker()));
  }
  if (emittedTexts.size > 0) {
    // An emitted file loses its references to ambient declarations.
    const ambient = program
      .getSourceFiles()
      .filter((file) => file.isDeclarationFile && !ts.isExternalModule(file) && !isPlatformFile(file.fileName));
    program = ts.createProgram(
      [getDeclarationPath(root), ...ambient.map(({ fileName }) => fileName), NODE_TYPES],
      OPTIONS,
      host,
    );
  }
  const entry = program.getSourceFile(getDeclarationPath(root));
  if (!entry) throw new Error(`"${source.specifier}" is not TypeScript or JavaScript`);
  const checker = program.getTypeChecker();
  const name = JSON.stringify(applyAliases(source, source.specifier));
  const module =
    checker.getSymbolAtLocation(entry) ?? checker.getAmbientModules().find((ambient) => ambient.name === name);
  return { program, entry: module, inputs: [...inputs].sort(), lookups: [...lookups].sort() };
}

/** The user cannot annotate a third-party package, so a file that cannot be declared exports its names as `any`. */
function createUntypedDeclarations(file: ts.SourceFile, checker: ts.TypeChecker): string {
  // `getSymbolAtLocation` knows only ES modules.
  const { symbol } = file as ts.SourceFile & { symbol?: ts.Symbol };
  const exported = symbol?.exports?.get(ts.InternalSymbolName.ExportEquals) ?? symbol;
  const members = exported ? checker.getPropertiesOfType(checker.getTypeOfSymbol(exported)) : [];
  const names = new Set([
    "default",
    ...members.map(({ name }) => name).filter((name) => /^[a-z_$][\w$]*$/i.test(name)),
  ]);
  const exports = [...names].map((name) => `untyped as ${name}`);
  return `declare const untyped: any;\ntype untyped = any;\nexport { ${exports.join(", ")} };`;
}

function formatLocation(file: ts.SourceFile, offset = 0): string {
  return `${file.fileName}:${file.getLineAndCharacterOfPosition(offset).line + 1}`;
}
