import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import { createConfinedClient, evaluateExpressions, KERNEL_MODES } from "./harness.ts";

const openDatabase = (args) => `new (require("node:sqlite").DatabaseSync)(${args})`;
const countRows = (options) => `${openDatabase(`"a.db", ${options}`)}.prepare("select count(*) n from t").get().n`;

/** Returns a Workspace directory that contains a database with one row. */
async function createDatabaseWorkspace(journalMode) {
  const directory = createTempDirectory();
  const sql = `pragma journal_mode = ${journalMode}; create table t (a); insert into t values (1)`;
  const create = `((db) => { db.exec("${sql}"); db.close(); })(${openDatabase('"a.db"')})`;
  expect(await evaluateExpressions(await createConfinedClient("auto")(directory), { create })).toEqual({
    create: "ok: undefined",
  });
  return directory;
}

/** Returns a journal in SQLite's file format that names `path` as its super-journal. */
function createJournal(path) {
  const name = Buffer.from(path);
  const tail = Buffer.from("0000000000000000d9d505f920a163d7", "hex");
  tail.writeUInt32BE(name.length, 0);
  tail.writeUInt32BE(
    name.reduce((sum, byte) => sum + byte),
    4,
  );
  return Buffer.concat([Buffer.alloc(1024, 1), name, tail]);
}

describe.runIf(process.platform === "linux").each(KERNEL_MODES)("kernel %s", (kernel) => {
  test.each(["outside", "in the state directory"])("a journal makes SQLite delete no file %s", async (where) => {
    const directory = await createDatabaseWorkspace("delete");
    const home = where === "outside" ? createTempDirectory() : join(directory, "state");
    const workspace = await createConfinedClient(kernel, home)(directory);
    const victimPath = join(home, "kept");
    writeFileSync(victimPath, "kept");
    for (const code of [
      countRows("{}"),
      countRows("{ readOnly: true }"),
      countRows("{ reads: 0, get readOnly() { return this.reads++ === 0; } }"),
      `require("node:sqlite").backup(${openDatabase('":memory:"')}, "a.db")`,
    ]) {
      writeFileSync(join(directory, "a.db-journal"), createJournal(victimPath));
      await evaluateExpressions(workspace, { code });
      expect(existsSync(victimPath), code).toBe(true);
    }
  });

  test("a readOnly run reads a database, and creates no file next to one in WAL mode", async () => {
    const client = createConfinedClient(kernel);
    const expressions = { rows: countRows("{ readOnly: true }") };
    const plain = await client(await createDatabaseWorkspace("delete"));
    expect(await evaluateExpressions(plain, expressions, { readOnly: true })).toEqual({ rows: "ok: 1" });
    const directory = await createDatabaseWorkspace("wal");
    await evaluateExpressions(await client(directory), expressions, { readOnly: true });
    expect(readdirSync(directory)).toEqual(["a.db"]);
  });
});
