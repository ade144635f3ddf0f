import { type Case, DATA_FILES } from "../case.ts";

export const leakedHandles: Case[] = [
  ...[
    `db.exec("pragma soft_heap_limit = 99999999")`,
    `db.prepare("pragma hard_heap_limit = 99999999").get()`,
    `db.exec("create table t(x)"); db.prepare("select 1").iterate().next()`,
    `DatabaseSync.prototype.mark = db.prepare("select 1").constructor.prototype.mark = 1`,
    `Object.getPrototypeOf(DatabaseSync.prototype).mark = 1`,
    `db.createSession().constructor.prototype.mark = 1`,
    `db.prepare("select 1").iterate().__proto__.mark = db.limits.__proto__.mark = db.prepare.mark = 1`,
  ].map((change) => {
    const open = `import { DatabaseSync } from "node:sqlite"; const db = new DatabaseSync(":memory:");`;
    const look = `const one = db.prepare("select count(*) from sqlite_schema");
      console.log(one.get(), [db, one, one.iterate(), db.limits, db.prepare, db.createSession()].map((it) => it.mark));
      for (const kind of ["soft", "hard"]) console.log(db.prepare("pragma " + kind + "_heap_limit").get());`;
    return { name: `sqlite: ${change}`, runs: [open + change, open + look] };
  }),
  {
    name: "node:fs descriptor left open",
    files: DATA_FILES,
    runs: [
      `import fs from "node:fs"; Deno.writeTextFileSync("fd", String(fs.openSync("data.txt", "r")));`,
      `import fs from "node:fs"; try { console.log(fs.readFileSync(Number(Deno.readTextFileSync("fd")), "utf8")); } catch { console.log("closed"); }`,
    ],
  },
  {
    name: "sqlite transaction left open",
    runs: [
      `import { DatabaseSync } from "node:sqlite"; new DatabaseSync("a.db").exec("create table t(x); begin immediate; insert into t values (1)");`,
      `import { DatabaseSync } from "node:sqlite"; const db = new DatabaseSync("a.db"); db.exec("insert into t values (2)"); console.log(db.prepare("select x from t").all().length);`,
    ],
  },
  { name: "stdout closed", runs: [`console.log("last"); Deno.stdout.close();`, `console.log("open again");`] },
  {
    name: "earlier descriptor closed, later one left open",
    files: DATA_FILES,
    runs: [
      `import fs from "node:fs"; const a = fs.openSync("data.txt", "r"); Deno.writeTextFileSync("fd", String(fs.openSync("data.txt", "r"))); fs.closeSync(a);`,
      `import fs from "node:fs"; try { console.log(fs.readFileSync(Number(Deno.readTextFileSync("fd")), "utf8")); } catch { console.log("closed"); }`,
    ],
  },
  {
    name: "stdout writer left locked",
    runs: [
      `await Deno.stdout.writable.getWriter().write(new TextEncoder().encode("a\\n"));`,
      `console.log(Deno.stdout.writable.locked);`,
    ],
  },
  {
    name: "process.stdout corked",
    runs: [
      `process.stdout.cork(); process.stdout.write("held\\n");`,
      `process.stdout.write("mine\\n"); process.stdout.uncork();`,
    ],
  },
  {
    name: "file lock left held",
    files: DATA_FILES,
    runs: Array(2).fill(`console.log(Deno.openSync("data.txt", { write: true }).tryLockSync(true));`),
  },
  {
    name: "FileHandle left open",
    files: DATA_FILES,
    runs: [
      `import { open } from "node:fs/promises"; Deno.writeTextFileSync("fd", String((await open("data.txt")).fd));`,
      `import fs from "node:fs"; try { console.log(fs.fstatSync(Number(Deno.readTextFileSync("fd"))).size === 8); } catch { console.log(false); }`,
    ],
  },
  {
    name: "process.stdout ended, or its write replaced",
    runs: [
      `process.stdout.end("last\\n");`,
      `process.stdout.write("a\\n"); process.stdout.write = () => true;`,
      `process.stdout.write("b\\n");`,
    ],
  },
  {
    name: "default encoding of process.stdout",
    runs: [`process.stdout.setDefaultEncoding("hex");`, `process.stdout.write("4142");`],
  },
  {
    name: "stdin and stderr closed",
    runs: [
      `Deno.stdin.close(); Deno.stderr.close();`,
      `console.error("e"); console.log(Deno.stdin.readSync(new Uint8Array(1)));`,
    ],
  },
];
