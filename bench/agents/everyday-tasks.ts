import type { Task } from "../harness/types.ts";
import type { Files } from "../support/temp-directory.ts";

/** The Workspace of the `everyday` case. Its scripts leave these files unchanged, so they can run concurrently. */
export const EVERYDAY_FILES: Files = {
  "orders.json": JSON.stringify([
    { id: 1, customer: "ada", total: 30 },
    { id: 2, customer: "bo", total: 12.5 },
    { id: 3, customer: "ada", total: 7.5 },
  ]),
  "people.csv": "name,age\nada,36\nbo,28\n",
  "logs/app.log": "INFO start\nERROR disk full\nINFO retry\nERROR timeout\n",
  "lib/money.ts": "export const money = (n: number): string => '$' + n.toFixed(2);",
  "lib/report.ts":
    "import { money } from './money.ts'; export const line = (k: string, n: number) => k + ' ' + money(n);",
};

const READ_ORDERS = `const orders = JSON.parse(await Deno.readTextFile("orders.json"));`;

const createTask = (script: string, stdout: string, exitCode = 0): Task => ({
  script,
  stdout: `${stdout}\n`,
  exitCode,
});

/** Short scripts typical of an Agent. None of them may cause its worker to be retired. */
export const EVERYDAY_TASKS: Record<string, Task> = {
  "sum a JSON file": createTask(
    `${READ_ORDERS} console.log(orders.reduce((sum: number, o: any) => sum + o.total, 0));`,
    "50",
  ),
  "group records": createTask(
    `${READ_ORDERS} const groups = Object.groupBy(orders, (o: any) => o.customer); console.log(Object.entries(groups).map(([k, v]) => k + "=" + v.length).join());`,
    "ada=2,bo=1",
  ),
  "sort and print objects": createTask(
    `${READ_ORDERS} console.log(orders.toSorted((a, b) => a.total - b.total)[0]);`,
    `{ id: 3, customer: "ada", total: 7.5 }`,
  ),
  "CSV to JSON": createTask(
    `const [head, ...rows] = Deno.readTextFileSync("people.csv").trim().split("\\n").map((l) => l.split(",")); console.log(JSON.stringify(rows.map((r) => Object.fromEntries(head.map((h, i) => [h, r[i]])))));`,
    `[{"name":"ada","age":"36"},{"name":"bo","age":"28"}]`,
  ),
  "search a log": createTask(
    `const log = await Deno.readTextFile("logs/app.log"); for (const m of log.matchAll(/^ERROR (?<why>.*)$/gm)) console.log(m.groups!.why);`,
    "disk full\ntimeout",
  ),
  "count with Map and Set": createTask(
    `const counts = new Map<string, number>(); for (const w of "a b a".split(" ")) counts.set(w, (counts.get(w) ?? 0) + 1); console.log(counts, new Set(counts.values()).size);`,
    `Map(2) { "a" => 2, "b" => 1 } 2`,
  ),
  "write, read and remove a file": createTask(
    `const name = crypto.randomUUID() + ".txt"; await Deno.writeTextFile(name, "saved"); console.log(await Deno.readTextFile(name)); await Deno.remove(name);`,
    "saved",
  ),
  "list a directory": createTask(
    `for await (const e of Deno.readDir("logs")) console.log(e.name, (await Deno.stat("logs/" + e.name)).size);`,
    "app.log 52",
  ),
  "open and close a file": createTask(
    `const file = await Deno.open("people.csv"); const head = new Uint8Array(4); await file.read(head); file.close(); console.log(new TextDecoder().decode(head));`,
    "name",
  ),
  "handle a missing file": createTask(
    `try { await Deno.readTextFile("none.json"); } catch (e) { console.log(e instanceof Deno.errors.NotFound); }`,
    "true",
  ),
  "node:fs": createTask(
    `import fs from "node:fs"; console.log(fs.existsSync("people.csv"), fs.readdirSync("logs").join(), fs.statSync("logs").isDirectory(), fs.readFileSync("people.csv", "utf8").length);`,
    "true app.log true 22",
  ),
  "node:fs/promises": createTask(
    `import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises"; const dir = await mkdtemp("out-"); await writeFile(dir + "/a", "kept"); console.log(await readFile(dir + "/a", "utf8")); await rm(dir, { recursive: true });`,
    "kept",
  ),
  "node:path": createTask(
    `import * as path from "node:path"; console.log(path.join("a", "..", "b.ts"), path.extname("b.ts"), path.relative(process.cwd(), path.resolve("lib")));`,
    "b.ts .ts lib",
  ),
  "node:url": createTask(
    `import { fileURLToPath } from "node:url"; console.log(fileURLToPath(new URL("./lib", import.meta.url)).endsWith("lib"));`,
    "true",
  ),
  "node:util": createTask(
    `import { format, inspect, parseArgs } from "node:util"; console.log(format("%s:%d", "a", 1), inspect({ a: [1] }), parseArgs({ args: ["--n", "2"], options: { n: { type: "string" } } }).values.n);`,
    "a:1 { a: [ 1 ] } 2",
  ),
  "node:events": createTask(
    `import { EventEmitter, once } from "node:events"; class Job extends EventEmitter {} const job = new Job(); queueMicrotask(() => job.emit("done", 7)); console.log(...(await once(job, "done")));`,
    "7",
  ),
  "node:crypto": createTask(
    `import { createHash, randomBytes } from "node:crypto"; console.log(createHash("sha256").update("abc").digest("hex").slice(0, 8), randomBytes(4).length);`,
    "ba7816bf 4",
  ),
  "node:assert": createTask(
    `import assert from "node:assert/strict"; assert.deepEqual({ a: [1] }, { a: [1] }); assert.throws(() => assert.equal(1, 2)); console.log("passed");`,
    "passed",
  ),
  "node:stream": createTask(
    `import { Readable } from "node:stream"; for await (const part of Readable.from(["a", "b"])) console.log(part);`,
    "a\nb",
  ),
  Buffer: createTask(`console.log(Buffer.from("hello").toString("base64"), btoa("hello"));`, "aGVsbG8= aGVsbG8="),
  "process.stdout": createTask(
    `import process from "node:process"; process.stdout.write("one "); process.stdout.write("line\\n");`,
    "one line",
  ),
  "Deno.stdout": createTask(`await Deno.stdout.write(new TextEncoder().encode("raw\\n"));`, "raw"),
  "warnings on stderr": createTask(`console.error("careful"); console.warn({ a: 1 }); console.log("done");`, "done"),
  "arguments and environment": createTask(
    `console.log(Deno.args.length, Deno.env.get("MODE") ?? process.env.MODE ?? "default");`,
    "0 default",
  ),
  "a timeout": createTask(`await new Promise((resolve) => setTimeout(resolve, 1)); console.log("later");`, "later"),
  "an interval": createTask(
    `let n = 0; const timer = setInterval(() => { if (++n === 2) { clearInterval(timer); console.log(n); } }, 1);`,
    "2",
  ),
  "concurrent promises": createTask(
    `const all = await Promise.allSettled(["people.csv", "none"].map((f) => Deno.readTextFile(f))); console.log(all.map((r) => r.status).join());`,
    "fulfilled,rejected",
  ),
  "classes and enums": createTask(
    `enum Kind { Square } class Shape { #unit = "m2"; constructor(readonly kind: Kind, private side: number) {} get area() { return this.side ** 2 + this.#unit; } } console.log(Kind[0], new Shape(Kind.Square, 3).area);`,
    "Square 9m2",
  ),
  generators: createTask(
    `function* fib() { for (let a = 0n, b = 1n; ; [a, b] = [b, a + b]) yield a; } console.log(fib().take(7).toArray().join());`,
    "0,1,1,2,3,5,8",
  ),
  "dates and Intl": createTask(
    `const day = new Date("2024-02-29T12:00:00Z"); console.log(day.toISOString().slice(0, 10), new Intl.DateTimeFormat("en-US", { month: "long", timeZone: "UTC" }).format(day), (1234.5).toLocaleString("en-US"));`,
    "2024-02-29 February 1,234.5",
  ),
  URL: createTask(
    `const url = new URL("https://example.com/a?x=1"); url.searchParams.set("q", "b c"); console.log(url.href);`,
    "https://example.com/a?x=1&q=b+c",
  ),
  "Web Crypto": createTask(
    `const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode("abc")); console.log(new Uint8Array(hash)[0].toString(16));`,
    "ba",
  ),
  "web streams": createTask(
    `const file = await Deno.open("people.csv"); let text = ""; for await (const part of file.readable.pipeThrough(new TextDecoderStream())) text += part; console.log(text.length);`,
    "22",
  ),
  "clone and measure": createTask(
    `const start = performance.now(); const copy = structuredClone({ a: [1] }); console.log(copy.a[0], performance.now() >= start);`,
    "1 true",
  ),
  "import Workspace files": createTask(
    `import { line } from "./lib/report.ts"; console.log(line("due", 5));`,
    "due $5.00",
  ),
  "import JSON": createTask(
    `import orders from "./orders.json" with { type: "json" }; console.log(orders.length);`,
    "3",
  ),
  "import dynamically": createTask(`const { money } = await import("./lib/money.ts"); console.log(money(1));`, "$1.00"),
  throw: createTask(`console.log("checking"); throw new Error("no such order");`, "checking", 1),
  "Deno.exit": createTask(`console.log("usage"); Deno.exit(2);`, "usage", 2),
  "process.exit": createTask(
    `async function main() { throw new Error("failed"); } main().catch((e) => { console.log(e.message); process.exit(1); });`,
    "failed",
    1,
  ),
  "set an exit code": createTask(`console.log("1 problem"); process.exitCode = 3;`, "1 problem", 3),
  "set a global": createTask(
    `(globalThis as any).visits = ((globalThis as any).visits ?? 0) + 1; console.log((globalThis as any).visits);`,
    "1",
  ),
};
