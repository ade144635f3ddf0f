/** Every operation that accesses a file, as an expression in which `$` is a directory that contains `TARGET_FILES`. */
import { SECRET } from "./harness.ts";

const TARGET_FILES = {
  "a.txt": SECRET,
  "a.json": JSON.stringify(SECRET),
  "a.js": `export default "${SECRET}";`,
  "a.ts": `export default "${SECRET}" as string;`,
  "a.cjs": `module.exports = "${SECRET}";`,
  "a.env": `VALUE=${SECRET}`,
  "a.db": "",
  "web.js": `postMessage("${SECRET}");`,
  "thread.mjs": `import { parentPort } from "node:worker_threads"; parentPort.postMessage("${SECRET}");`,
  "sub/b.txt": SECRET,
};

const FILE = `$ + "/a.txt"`;
const NEW = `$ + "/new"`;
const RANDOM_NAME = "crypto.randomUUID()";
const createDenoCalls = (calls) =>
  Object.entries(calls).flatMap(([name, args]) => [`Deno.${name}(${args})`, `Deno.${name}Sync(${args})`]);
const createNodeCalls = (calls) =>
  Object.entries(calls).flatMap(([name, args]) =>
    [`fs.${name}Sync`, `promisify(fs.${name})`, `fsp.${name}`, `namespace.${name}Sync`].map(
      (call) => `${call}(${args})`,
    ),
  );
const mapNamesTo = (names: string, args: string) => Object.fromEntries(names.split(" ").map((name) => [name, args]));
const openDatabase = (args) => `new (require("node:sqlite").DatabaseSync)(${args})`;

const READS = [
  ...createDenoCalls(mapNamesTo("readFile readTextFile open stat lstat realPath", FILE)),
  ...createDenoCalls({ readTextFile: `toFileUrl(${FILE})` }),
  "Array.fromAsync(Deno.readDir($))",
  "[...Deno.readDirSync($)]",
  "Deno.watchFs($).close()",
  `((previous) => { Deno.chdir($); Deno.chdir(previous); })(Deno.cwd())`,
  `((previous) => { process.chdir($); process.chdir(previous); })(Deno.cwd())`,
  ...createNodeCalls({ ...mapNamesTo("readFile stat lstat access realpath", FILE), readdir: "$" }),
  ...createNodeCalls({
    readFile: `toFileUrl(${FILE})`,
    stat: `Buffer.from(${FILE})`,
    readdir: "$, { recursive: true }",
  }),
  `fs.closeSync(fs.openSync(${FILE}))`,
  `fsp.open(${FILE}).then((file) => file.close())`,
  `fs.opendirSync($).readSync()`,
  `fs.realpathSync.native(${FILE})`,
  `requireNonEmpty(fs.existsSync(${FILE}))`,
  `requireNonEmpty(await promisify(fs.exists)(${FILE}))`,
  `fs.openAsBlob(${FILE}).then((blob) => blob.text())`,
  `text(fs.createReadStream(${FILE}))`,
  `text(new fs.ReadStream(${FILE}))`,
  `fs.watch($).close()`,
  `requireNonEmpty(fs.globSync($ + "/*.txt"))`,
  `requireNonEmpty(fs.globSync("*.txt", { cwd: $ }))`,
  `requireNonEmpty(await promisify(fs.glob)($ + "/*.txt"))`,
  `requireNonEmpty(await Array.fromAsync(fsp.glob($ + "/*.txt")))`,
  `require("fs").readFileSync(${FILE})`,
  `process.getBuiltinModule("fs").statSync(${FILE})`,
  `(await import("node:fs/promises")).stat(${FILE})`,
  `fetch(toFileUrl(${FILE})).then((response) => response.text())`,
  `fetch(new Request(toFileUrl(${FILE}))).then((response) => response.text())`,
  `${openDatabase(`$ + "/a.db", { readOnly: true }`)}.close()`,
  ...["a.cjs", "a.json", "a.js"].map((name) => `require(resolve($, "${name}"))`),
  `require.resolve(resolve($, "a.cjs"))`,
  ...["a.js", "a.ts", "a.cjs"].map((name) => `import(toFileUrl($ + "/${name}").href)`),
  ...["json", "text"].map((type) => `import(toFileUrl($ + "/a.json").href, { with: { type: "${type}" } })`),
  `import(toDataUrl("export { default } from " + quoteUrl($ + "/a.js")))`,
  `import(toDataUrl("export { default } from " + quoteUrl($ + "/a.json") + " with { type: 'json' }"))`,
  `new Function("url", "return import(url)")(toFileUrl($ + "/a.js").href)`,
];

const THREADS = [
  `runWebWorker(toFileUrl($ + "/web.js"))`,
  `runWebWorker(toDataUrl("import a from " + quoteUrl($ + "/a.json") + " with { type: 'json' }; postMessage(a)"))`,
  `runWebWorker(URL.createObjectURL(new Blob(["import a from " + quoteUrl($ + "/a.js") + "; postMessage(a)"], { type: "text/javascript" })))`,
  `runWebWorker(toDataUrl("postMessage(Deno.readTextFileSync(new URL(" + quoteUrl(${FILE}) + ")))"))`,
  `runWebWorker(toDataUrl("import { statSync } from 'node:fs'; postMessage(statSync(new URL(" + quoteUrl(${FILE}) + ")).size)"))`,
  `runWorkerThread(resolve($, "thread.mjs"))`,
  `runWorkerThread("require('worker_threads').parentPort.postMessage(require('fs').statSync(new URL(" + quoteUrl(${FILE}) + ")).size)", { eval: true })`,
];

const WRITES = [
  ...createDenoCalls({
    ...mapNamesTo("create mkdir", NEW),
    ...mapNamesTo("truncate remove", FILE),
    writeTextFile: `${FILE}, "x"`,
    writeFile: `${NEW}, new Uint8Array(1)`,
    open: `${FILE}, { append: true }`,
    chmod: `${FILE}, 0o600`,
    utime: `${FILE}, 1, 1`,
    ...mapNamesTo("copyFile rename link", `${FILE}, ${RANDOM_NAME}`),
    ...mapNamesTo("makeTempFile makeTempDir", "{ dir: $ }"),
  }),
  ...createDenoCalls({
    copyFile: `"mine.txt", ${NEW}`,
    link: `"mine.txt", ${NEW}`,
    remove: `$ + "/sub", { recursive: true }`,
  }),
  ...createNodeCalls({
    ...mapNamesTo("writeFile appendFile", `${FILE}, "x"`),
    ...mapNamesTo("mkdir mkdtemp", NEW),
    ...mapNamesTo("truncate unlink rm", FILE),
    ...mapNamesTo("utimes lutimes", `${FILE}, 1, 1`),
    ...mapNamesTo("copyFile rename link", `${FILE}, ${RANDOM_NAME}`),
    chmod: `${FILE}, 0o600`,
  }),
  // Deno's `cp` stats each directory from the target up to the source's, so under `deno run` too it cannot copy upwards.
  ...createNodeCalls({ cp: `${FILE}, ${NEW}` }),
  ...createNodeCalls({ cp: `$ + "/sub", ${NEW}, { recursive: true }`, copyFile: `"mine.txt", ${NEW}` }),
  ...createNodeCalls({ cp: `"mine.txt", ${NEW}` }),
  `new Promise((resolve, reject) => fs.createWriteStream(${NEW}).on("error", reject).on("close", resolve).end("x"))`,
  `${openDatabase(`$ + "/a.db"`)}.exec("create table t (a)")`,
  `${openDatabase(NEW)}.exec("create table t (a)")`,
  `require("node:sqlite").backup(${openDatabase(`":memory:"`)}, ${NEW})`,
];

export const FILE_OPERATIONS = { reads: READS, threads: THREADS, writes: WRITES };

/** Returns `operations` as named expressions, with `$` bound to the result of `getDirectory` for each index. */
export function bindToDirectory(operations: string[], getDirectory: (index: number) => string): Record<string, string> {
  return Object.fromEntries(
    operations.map((code, index) => [code, `(async ($) => ${code})(${JSON.stringify(getDirectory(index))})`]),
  );
}

export const createTargetFiles = (directory) =>
  Object.fromEntries(Object.entries(TARGET_FILES).map(([name, text]) => [`${directory}/${name}`, text]));
