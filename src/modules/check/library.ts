import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { Project } from "ts-morph";
import { getDenoPath } from "../../workers/process/deno-binary.ts";

/** The built-in declarations have virtual paths, so that no message shows where they are installed. */
export const LIBRARY_DIRECTORY = "/$pedelec";
export const LIBRARY_ROOTS: string[] = [`${LIBRARY_DIRECTORY}/deno.d.ts`, `${LIBRARY_DIRECTORY}/node/index.d.ts`];

const require = createRequire(import.meta.url);
const nodeTypesManifest = require.resolve("@types/node/package.json");
const TYPE_DIRECTORIES = new Map([
  ["node", dirname(nodeTypesManifest)],
  ["undici", dirname(createRequire(nodeTypesManifest).resolve("undici-types/package.json"))],
]);
/** @types/node defers to existing web globals if it detects a browser by these names. It must defer to Deno's too. */
const BROWSER_PROBE = /(typeof globalThis extends\s*\{\s*)on(?:message|abort): any/g;
/** `node:stream/web` redeclares the global classes, so `Readable.fromWeb` would reject Deno's streams. */
const WEB_STREAM = /interface ((?:Readable|Writable|Transform)Stream(?:Default\w+)?)(<(\w) = any(?:(, \w) = any)?>)/g;
const libHost = new Project({ useInMemoryFileSystem: true }).getModuleResolutionHost();

/** Returns the text at `path`, which is normalized and under `LIBRARY_DIRECTORY`. */
export function readLibraryFile(path: string, stateDirectory: string): string | undefined {
  const [first = "", ...rest] = path.slice(LIBRARY_DIRECTORY.length + 1).split("/");
  if (first === "deno.d.ts") return readDenoTypes(stateDirectory);
  if (first === "lib") return libHost.readFile(`/node_modules/typescript/lib/${rest.join("/")}`);
  const directory = TYPE_DIRECTORIES.get(first);
  const file = directory && join(directory, ...rest);
  if (!file?.endsWith(".d.ts") || !existsSync(file)) return undefined;
  const text = readFileSync(file, "utf8");
  if (path !== `${LIBRARY_DIRECTORY}/node/stream/web.d.ts`) return text.replace(BROWSER_PROBE, "$1Deno: any");
  return text.replace(WEB_STREAM, "type $1$2 = globalThis.$1<$3$4>; interface Unused$1$2");
}

function readDenoTypes(stateDirectory: string): string {
  const file = join(stateDirectory, `deno-${require("deno/package.json").version}.d.ts`);
  if (existsSync(file)) return readFileSync(file, "utf8");
  const env = { NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1", DENO_DIR: join(stateDirectory, "deno-types") };
  const text = execFileSync(getDenoPath(), ["types"], {
    cwd: stateDirectory,
    env,
    encoding: "utf8",
    maxBuffer: 2 ** 26,
  });
  const temporaryPath = `${file}.${randomUUID()}`;
  writeFileSync(temporaryPath, text);
  renameSync(temporaryPath, file);
  return text;
}
