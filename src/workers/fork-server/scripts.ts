/** The scripts that a fork server's forks run for the runtime itself. */
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { InternalJob } from "./internal-jobs.ts";

/** Changes the heap, a random generator, the mappings, the threads and the descriptors, after printing what it found. */
const SELF_TEST_SCRIPT = `
  console.log(JSON.stringify({ isFresh: globalThis.wasChanged === undefined, random: Math.random() }));
  globalThis.wasChanged = new Uint8Array(2 ** 22).fill(1, 0, 9);
  await Deno.open(".");
  await new Promise((resolve) => setTimeout(resolve));`;

export const SELF_TEST_JOBS: InternalJob[] = [1, 2].map(() => ({ job: { script: SELF_TEST_SCRIPT }, fields: {} }));

/** Returns why the self-test's outputs show a failure, if they do. */
export function findSelfTestFailure(outputs: (string | undefined)[]): string | undefined {
  const [first, second] = outputs.map((output) => (output ? JSON.parse(output) : undefined));
  if (!first) return "a fork could not run a script";
  if (!second) return "a fork could not restore its checkpoint";
  return second.isFresh && second.random !== first.random ? undefined : "a restore left state of the previous run";
}

/**
 * Code is as cold in every run as it was at the checkpoint, so these load and exercise what scripts commonly use. What
 * they leave is in every later run. None may change a shared object, draw a random number or start a thread.
 */
const LOADING_SCRIPTS = [
  // V8 enlarges its caches for numbers as text at their first collision.
  "for (let number = 0; number < 4096; number++) String(number) + String(number + 0.5);",
  `for (const name of Object.getOwnPropertyNames(globalThis)) try { globalThis[name]; } catch {}`,
  `${["assert", "assert/strict", "async_hooks", "buffer", "child_process", "constants", "crypto", "events", "fs", "fs/promises", "http", "https", "module", "net", "os", "path", "perf_hooks", "process", "querystring", "readline", "readline/promises", "sqlite", "stream", "stream/promises", "stream/web", "string_decoder", "timers", "timers/promises", "tty", "url", "util", "vm", "worker_threads", "zlib"].map((name) => `import "node:${name}";`).join("")}`,
];

/** Returns the Workspace of the warm-up, or `undefined` if it cannot be written. The scripts that use it then throw. */
export async function createWarmUpDirectory(home: string): Promise<string | undefined> {
  const directory = join(home, "warm-up");
  try {
    await mkdir(directory, { recursive: true, mode: 0o700 });
    await writeFile(join(directory, "input.txt"), "a,1\nb,2\n");
    return directory;
  } catch {
    return undefined;
  }
}

/** An asynchronous call that fails would start a thread, so this throws first. No byte is written, since the disk may be full. */
const FILE_CHECK = `Deno.readTextFileSync("input.txt"); Deno.writeTextFileSync("output.txt", "");`;

const FEATURE_SCRIPTS = [
  `import fs from "node:fs"; import { readFile, stat, writeFile } from "node:fs/promises"; ${FILE_CHECK}
  fs.readFileSync("input.txt", "utf8"); fs.readFileSync("input.txt").toString(); fs.writeFileSync("output.txt", "");
  await readFile("input.txt", "utf8"); await readFile("input.txt"); await writeFile("output.txt", ""); await stat("input.txt");
  await Deno.readFile("input.txt"); await Deno.stat("input.txt"); await Deno.mkdir(".", { recursive: true });
  for (const entry of Deno.readDirSync(".")) fs.statSync(entry.name).isDirectory();
  { using file = Deno.openSync("input.txt"); file.readSync(new Uint8Array(4)); }`,
  `const seen: Record<string, number> = {}; seen.a = 1;
  console.log(seen, [seen, new Map([[1, "a"]]), new Set([1n])], new Date(0), null); console.error("%s %d", "a", 1);
  console.table([seen]); structuredClone(seen); atob(btoa("a")); performance.now();
  new URLSearchParams("a=1").toString(); new TextDecoder().decode(new TextEncoder().encode(new URL("a", import.meta.url).href));
  new Date(0).toString(); new Date(0).toLocaleDateString(); (1.5).toLocaleString(); "a".localeCompare("b");
  new AbortController().abort(); await new Response(new Blob(["a"]).stream().pipeThrough(new TransformStream())).text();`,
  `for (const call of [Deno.readTextFile, Deno.readFile, Deno.stat]) await call("/none").catch(() => {});
  await Deno.writeTextFile("/none", "").catch(() => {});
  try { Deno.writeTextFileSync("none/a", ""); } catch {}
  Deno.statSync("."); [...Deno.readDirSync(".")]; Deno.openSync(".").close();`,
  `import fs from "node:fs"; import { basename, join, resolve } from "node:path"; import { format, inspect } from "node:util";
  import { createHash } from "node:crypto"; import { EventEmitter } from "node:events"; import assert from "node:assert";
  import { PassThrough, Readable } from "node:stream"; import { pipeline } from "node:stream/promises";
  import "data:text/typescript,export const a: number = 1";
  try { fs.readFileSync(join(".", basename(resolve("none"))), "utf8"); } catch {}
  fs.existsSync("none"); fs.readdirSync("."); fs.statSync("."); format("%s", inspect({ a: [1] }));
  createHash("sha256").update("a").digest("hex"); Buffer.alloc(4).toString("base64"); assert.deepStrictEqual([1], [1]);
  new EventEmitter().once("a", () => {}).emit("a"); await pipeline(Readable.from(["a"]), new PassThrough().resume());`,
  `import fs from "node:fs"; import { once } from "node:events"; import { createInterface } from "node:readline";
  import { Readable, Transform, Writable } from "node:stream"; import { finished } from "node:stream/promises";
  import { parseArgs, promisify } from "node:util"; import { setImmediate } from "node:timers/promises";
  import { gunzipSync, gzipSync } from "node:zlib"; import assert from "node:assert/strict";
  const createSource = () => Readable.from([Buffer.from("a\\nb\\n")], { objectMode: false });
  for await (const line of createInterface({ input: createSource(), crlfDelay: Infinity })) assert.ok(line);
  await once(createInterface({ input: createSource() }).on("line", () => {}), "close");
  for await (const text of createSource().setEncoding("utf8")) assert.match(text, /a/);
  const transform = new Transform({ transform: (chunk, _encoding, done) => done(null, chunk) });
  await finished(createSource().pipe(transform).pipe(new Writable({ write: (_chunk, _encoding, done) => done() })));
  assert.throws(() => assert.deepEqual({ a: gunzipSync(gzipSync("a")).toString() }, { a: new Map() }));
  parseArgs({ args: ["--a", "b"], options: { a: { type: "boolean" } }, allowPositionals: true });
  await promisify((done) => done())(); await setImmediate();
  fs.readdirSync(".", { withFileTypes: true, recursive: true });
  try { fs.writeFileSync("none/a", ""); } catch {}`,
  `const encoded = ReadableStream.from(["a"]).pipeThrough(new TextEncoderStream());
  const unzipped = encoded.pipeThrough(new CompressionStream("gzip")).pipeThrough(new DecompressionStream("gzip"));
  for await (const text of unzipped.pipeThrough(new TextDecoderStream())) console.log(new Error(text, { cause: 1 }));
  await ReadableStream.from([1]).pipeTo(new WritableStream());
  new Intl.DateTimeFormat("en-US", { dateStyle: "medium", timeStyle: "short", timeZone: "Etc/GMT+1" }).format(0);
  new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format(1);`,
  `clearTimeout(setTimeout(() => {})); await new Promise((resolve) => setImmediate(resolve)); throw new Error("warm");`,
];

/** Most runs take the paths of these, which must therefore be optimized. */
const COMMON_JOBS = [
  {
    script: `const rows: { id: number }[] = JSON.parse('[{"id":1}]'); try { Deno.readTextFileSync("input.txt"); } catch {} console.log(rows.map(({ id }) => id + 1).join(), 1);`,
  },
  {
    script: `${FILE_CHECK} await Promise.all([1, 2].map(() => Deno.readTextFile("input.txt"))); await Deno.writeTextFile("output.txt", ""); console.log(1);`,
  },
  { script: "export default async (input: unknown) => input", input: "{}" },
];

export const WARM_UP_JOBS: InternalJob[] = [
  ...[...LOADING_SCRIPTS, ...Array.from({ length: 10 }, () => FEATURE_SCRIPTS).flat()].map((script) => ({ script })),
  ...Array.from({ length: 100 }, () => COMMON_JOBS).flat(),
].map((job) => ({ job, fields: { isWarmUp: true } }));
