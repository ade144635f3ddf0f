import { join, posix, relative } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { LRUCache } from "lru-cache";
import { ts } from "ts-morph";
import { LIBRARY_DIRECTORY, LIBRARY_ROOTS, readLibraryFile } from "./library.ts";
import { readWorkspaceFile } from "./workspace-files.ts";

export interface CheckRequest {
  workspace: string;
  /** The real path of the state directory. */
  stateDirectory: string;
  script: string;
  file?: string;
  /** Declarations by import specifier, which may also be a built-in one such as `pedelec:tools`. */
  modules: { name: string; types: string }[];
}

/** `file` is relative to the Workspace. Lines and columns count from 1. */
export interface Diagnostic {
  file: string;
  line: number;
  column: number;
  code: number;
  message: string;
}

const OPTIONS: ts.CompilerOptions = {
  strict: true,
  noImplicitOverride: true,
  noEmit: true,
  allowJs: true,
  allowImportingTsExtensions: true,
  resolveJsonModule: true,
  esModuleInterop: true,
  isolatedModules: true,
  skipLibCheck: true,
  jsx: ts.JsxEmit.React,
  target: ts.ScriptTarget.ESNext,
  module: ts.ModuleKind.ESNext,
  moduleResolution: ts.ModuleResolutionKind.Bundler,
  moduleDetection: ts.ModuleDetectionKind.Force,
  lib: ["lib.esnext.d.ts"],
  types: [],
};
const EXTENSION = /(?:\.d)?\.[cm]?ts$|\.[cm]?js$|\.[jt]sx$|\.json$/;
const MAX_DIAGNOSTICS = 100;
const MAX_MESSAGE_LENGTH = 4000;
const MAX_CACHED_MODULES = 64;

// Only parsed files are cached. Each check creates its own program, so that global declarations do not leak between checks.
const libraryCache = new Map<string, ts.SourceFile>();
const declarationCache = new LRUCache<string, ts.SourceFile>({ max: MAX_CACHED_MODULES });

/** Returns the errors in `script` and in the Workspace files that it imports. It blocks, so it runs in a child process. */
export function checkScript({ workspace, stateDirectory, script, file, modules }: CheckRequest): Diagnostic[] {
  const mainPath = file && EXTENSION.test(file) ? file : `${file ?? join(workspace, "$script")}.ts`;
  const mounted = new Map(modules.map(({ name, types }) => [getDeclarationPath(name), types]));
  const workspaceFiles = new Set<ts.SourceFile>();
  const host: ts.CompilerHost = {
    getSourceFile(name, options) {
      const path = posix.normalize(name);
      const parse = (text: string): ts.SourceFile => ts.createSourceFile(name, text, options);
      const types = mounted.get(path);
      if (types !== undefined) {
        const cached = declarationCache.get(path);
        const source = cached?.text === types ? cached : parse(types);
        declarationCache.set(path, source);
        return source;
      }
      if (path.startsWith(`${LIBRARY_DIRECTORY}/`)) {
        const text = libraryCache.has(path) ? undefined : readLibraryFile(path, stateDirectory);
        if (text !== undefined) libraryCache.set(path, parse(text));
        return libraryCache.get(path);
      }
      const text = path === mainPath ? script : readWorkspaceFile(workspace, stateDirectory, path);
      if (text === undefined) return undefined;
      const source = parse(text);
      workspaceFiles.add(source);
      return source;
    },
    resolveModuleNameLiterals: (literals, importer) =>
      literals.map(({ text }) => {
        const path = mounted.has(getDeclarationPath(text)) ? getDeclarationPath(text) : resolveImport(text, importer);
        const extension = path && EXTENSION.exec(path)?.[0];
        const exists =
          extension &&
          (path === mainPath ||
            path.startsWith(`${LIBRARY_DIRECTORY}/`) ||
            readWorkspaceFile(workspace, stateDirectory, path) !== undefined);
        return { resolvedModule: exists ? { resolvedFileName: path, extension } : undefined };
      }),
    getDefaultLibFileName: () => `${LIBRARY_DIRECTORY}/lib/lib.esnext.d.ts`,
    getDefaultLibLocation: () => `${LIBRARY_DIRECTORY}/lib`,
    getCurrentDirectory: () => workspace,
    getCanonicalFileName: (name) => name,
    useCaseSensitiveFileNames: () => true,
    getNewLine: () => "\n",
    // This disables TypeScript's own lookup of packages and their types.
    fileExists: () => false,
    readFile: () => undefined,
    writeFile: () => undefined,
  };
  const program = ts.createProgram([...LIBRARY_ROOTS, mainPath], OPTIONS, host);
  let errors: ts.Diagnostic[] = [...workspaceFiles].flatMap((source) => program.getSyntacticDiagnostics(source));
  if (errors.length === 0) errors = [...workspaceFiles].flatMap((source) => program.getSemanticDiagnostics(source));
  return errors.slice(0, MAX_DIAGNOSTICS).map(({ file: source, start = 0, code, messageText }) => {
    const { line, character } = source?.getLineAndCharacterOfPosition(start) ?? { line: 0, character: 0 };
    const message = ts.flattenDiagnosticMessageText(messageText, "\n").slice(0, MAX_MESSAGE_LENGTH);
    return {
      file: relative(workspace, source?.fileName ?? mainPath),
      line: line + 1,
      column: character + 1,
      code,
      message,
    };
  });
}

function getDeclarationPath(name: string): string {
  return `${LIBRARY_DIRECTORY}/modules/${name.replaceAll("/", "+")}.d.ts`;
}

function resolveImport(specifier: string, importer: string): string | undefined {
  if (importer.startsWith(`${LIBRARY_DIRECTORY}/`)) {
    if (specifier === "undici-types") return `${LIBRARY_DIRECTORY}/undici/index.d.ts`;
    if (!specifier.startsWith(".")) return undefined;
    return posix.join(importer, "..", `${specifier.replace(/\.js$/, "")}.d.ts`);
  }
  if (!/^(?:\.{0,2}\/|file:)/.test(specifier)) return undefined;
  try {
    return fileURLToPath(new URL(specifier, pathToFileURL(importer)));
  } catch {
    return undefined;
  }
}
