import { describe, expect, test } from "vitest";
import { MAX_PATH_LIST_BYTES } from "../../../src/core/limits.ts";
import type { FileChange } from "../../../src/core/run.ts";
import { ChangeSet } from "../../../src/workers/run-files/changes.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { forSeeds } from "../../support/random.ts";
import { CHECKPOINT_MODES, createPoolFixture } from "./fixture.ts";

const FILES = { old: "text", "dir/one": "1", "dir/sub/two": "2" };
const IMPORTS = `import fs from "node:fs"; import { backup, DatabaseSync } from "node:sqlite"; import { promisify } from "node:util";`;
const WEB_WORKER_URL = `data:text/javascript,Deno.writeTextFileSync('new', ''); Deno.openSync('old', { write: true }).writeSync(new Uint8Array(1)); close();`;
/** A script, and its changes: `+` is created, `~` modified and `-` deleted. */
const CASES = [
  [`await Deno.writeTextFile("new", ""); Deno.writeTextFileSync("./dir/../old", "text")`, "+new ~old"],
  [
    `await Deno.readFile("old"); fs.readFileSync("old", { flag: "r" }); (await Deno.open("old", { write: true })).close()`,
    "",
  ],
  [`fs.writeFileSync("new", ""); fs.rmSync("new"); fs.mkdirSync("empty"); Deno.makeTempFileSync()`, ""],
  [
    `await fs.promises.writeFile("old", "", { flag: "wx" }).catch(() => {}); await Deno.remove("dir").catch(() => {})`,
    "",
  ],
  [`Deno.removeSync("old"); await fs.promises.appendFile("old", "a")`, "~old"],
  [`await promisify(fs.rename)("dir", "moved")`, "-dir/one -dir/sub/two +moved/one +moved/sub/two"],
  [`fs.writeFileSync("part", "a"); await Deno.rename("part", "old")`, "~old"],
  [`await fs.promises.rm("dir", { recursive: true }); await promisify(fs.unlink)("old")`, "-dir/one -dir/sub/two -old"],
  [
    `await fs.promises.cp("dir", Deno.cwd() + "/copy", { recursive: true }); fs.cpSync("old", "dir/one")`,
    "+copy/one +copy/sub/two ~dir/one",
  ],
  [
    `Deno.chdir("dir"); Deno.copyFileSync("one", "copy"); fs.linkSync("one", "link"); fs.chmodSync("sub/two", 0o700)`,
    "+dir/copy +dir/link ~dir/sub/two",
  ],
  [`fs.writeSync(fs.openSync("old", "r+"), "TEXT"); (await Deno.create("new")).close()`, "+new ~old"],
  [
    `const file = await fs.promises.open("old", "a"); await file.write("a"); await file.close(); fs.createWriteStream("new").end("a")`,
    "+new ~old",
  ],
  [
    `await Deno.truncate("old"); await Deno.writeFile(new URL("new", import.meta.url), new Response("a").body)`,
    "+new ~old",
  ],
  [`await Deno.rename(await Deno.makeTempFile({ dir: "." }), "new")`, "+new"],
  [`const db = new DatabaseSync("db"); db.exec("pragma journal_mode = wal; create table t (a)"); db.close()`, "+db"],
  [
    `const db = new DatabaseSync("db", { open: false }); db.open(); db.exec("create table t (a)"); await backup(db, "copy")`,
    "+copy +db",
  ],
  [`new Worker("${WEB_WORKER_URL}", { type: "module" })`, "+new ~old"],
  [`Deno.writeTextFileSync("new", ""); Deno.exit(0)`, "+new"],
];

function formatChanges(changes: FileChange[] | undefined): string | undefined {
  return changes?.map(({ path, type }) => ({ created: "+", modified: "~", deleted: "-" })[type] + path).join(" ");
}

describe.each(CHECKPOINT_MODES)("with checkpoints %s", (checkpoint) => {
  test("each file API's changes are reported", async () => {
    const { run } = createPoolFixture({ checkpoint });
    for (const [script, expected] of CASES) {
      const { stderr, changes } = await run({
        script: IMPORTS + script,
        workspace: createTempDirectory(FILES),
        trackChanges: true,
      });
      expect.soft([stderr, formatChanges(changes)], script).toEqual(["", expected]);
    }
    expect(await run()).not.toHaveProperty("changes");
  });

  test("a database is reported only by the runs that write it", async () => {
    const { run, startRun } = createPoolFixture({ checkpoint });
    const getChanges = async (sql: string) =>
      formatChanges(
        (await run({ script: `${IMPORTS} new DatabaseSync("db").exec("${sql}")`, trackChanges: true })).changes,
      );
    expect(await getChanges("create table t (a); insert into t values (1)")).toBe("+db");
    const controller = new AbortController();
    const script = `${IMPORTS} const db = new DatabaseSync("db"); db.exec("pragma busy_timeout = 100");
      console.log(db.prepare("select * from t").all().length); setInterval(() => db, 1000)`;
    const reader = await startRun({ script, trackChanges: true }, { signal: controller.signal });
    expect(await getChanges("update t set a = 2")).toBe("~db");
    controller.abort();
    expect((await reader.outcome).details.changes).toEqual([]);
    expect(await getChanges("select * from t")).toBe("");
  });

  test("a stopped run reports its own changes, and none that another run made meanwhile", async () => {
    const { run, startRun } = createPoolFixture({ checkpoint }, { maxConcurrentRuns: 2 });
    const workspace = createTempDirectory(FILES);
    const controller = new AbortController();
    const script = `${IMPORTS} fs.writeFileSync("mine", ""); fs.writeSync(fs.openSync("old", "a"), "a"); fs.openSync("dir/one", "r+");
      console.log("written"); setInterval(() => {}, 1000)`;
    const { outcome } = await startRun({ script, workspace, trackChanges: true }, { signal: controller.signal });
    const other = await run({
      script: `Deno.writeTextFileSync("other", ""); Deno.removeSync("mine")`,
      workspace,
      trackChanges: true,
    });
    controller.abort();
    expect(formatChanges(other.changes)).toBe("-mine +other");
    expect(formatChanges((await outcome).details.changes)).toBe("+mine ~old");
  });

  test("consecutive runs and reused calls each report their own", async () => {
    const { run } = createPoolFixture({ checkpoint }, { maxConcurrentRuns: 1 });
    const script = `export default (isCreate) => isCreate ? void Deno.openSync("a", { write: true, create: true }) : Deno.removeSync("a")`;
    for (const reuse of [false, true]) {
      const results = await Promise.all(
        ["true", "false", "true", "false"].map((input) => run({ script, input, reuse, trackChanges: true })),
      );
      expect(results.map(({ changes }) => formatChanges(changes))).toEqual(["+a", "-a", "+a", "-a"]);
    }
  });
});

test("a journal reduces to the difference between the first and the last state", async () => {
  const comparisons: Promise<unknown>[] = [];
  forSeeds(200, (random) => {
    const initialState = random.pick(["", "0"]);
    const changeSet = new ChangeSet();
    let state = initialState;
    const callCount = random.pick([1, 2, 3, 4, 5]);
    let hasChanged = false;
    for (let index = 1; index <= callCount; index++) {
      const newState = random.pick([state, "", `${index}`]);
      changeSet.addRecord("pending", "a", state);
      const type =
        newState === state ? "unchanged" : state === "" ? "created" : newState === "" ? "deleted" : "modified";
      // A kill may come before the last call's result is recorded.
      if (index < callCount || random.pick([true, false])) changeSet.addRecord(type, "a", "");
      hasChanged ||= newState !== state;
      state = newState;
    }
    const expected =
      !hasChanged || state + initialState === "" ? "" : initialState === "" ? "+a" : state === "" ? "-a" : "~a";
    comparisons.push(expect(changeSet.listChanges(async () => state).then(formatChanges)).resolves.toBe(expected));
  });
  await Promise.all(comparisons);
});

test("the size limit of changes counts the files that remain, and not those that were deleted again", () => {
  const changeSet = new ChangeSet();
  const recordChange = (type: string, index: number): void => {
    const path = `${index}`.padEnd(MAX_PATH_LIST_BYTES / 100, "x");
    changeSet.addRecord("pending", path, "");
    changeSet.addRecord(type, path, "");
  };
  for (let index = 0; index < 100; index++) recordChange("created", index);
  recordChange("deleted", 0);
  recordChange("created", 100);
  expect(() => recordChange("created", 101)).toThrow("more than 100 MiB of paths");
});
