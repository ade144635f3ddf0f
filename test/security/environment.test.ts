import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { pedelec } from "../e2e/cli/command.ts";
import { createTempDirectory } from "../support/directories.ts";
import { warmUp } from "../support/warm.ts";
import {
  createConfinedClient,
  evaluateExpressions,
  getAllowedOutcomes,
  KERNEL_MODES,
  SECRET,
  snapshotDirectory,
} from "./harness.ts";

const IS_LINUX = process.platform === "linux";
const indexByCode = (expressions) => Object.fromEntries(expressions.map((code) => [code, code]));
const wrapInWorker = (code) => `runWebWorker(toDataUrl(${JSON.stringify(`postMessage(await (${code}))`)}))`;

/** Expects each key of `values`, as an expression, to evaluate to its value. */
async function expectValues(workspace, values: Record<string, string>) {
  const expected = Object.fromEntries(Object.entries(values).map(([code, value]) => [code, `ok: ${value}`]));
  expect(await evaluateExpressions(workspace, indexByCode(Object.keys(values)))).toEqual(expected);
}

describe.each(KERNEL_MODES)("kernel %s", (kernel) => {
  const openWorkspace = (directory = createTempDirectory()) => createConfinedClient(kernel)(directory);

  test("there is no network, subprocess, FFI or system information", async () => {
    let connections = 0;
    const server = createServer((socket) => {
      connections++;
      socket.destroy();
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const { port } = server.address() as { port: number };
    const http = `"http://127.0.0.1:${port}/a.js"`;
    const waitForEvent = (emitter, name) =>
      `new Promise((resolve, reject) => ${emitter}.on("${name}", resolve).on("error", reject))`;
    const commonCalls = [
      `fetch(${http})`,
      `Deno.connect({ hostname: "127.0.0.1", port: ${port} })`,
      `new Deno.Command("/bin/sh", { args: ["-c", ": > ran"] }).output()`,
      `Deno.dlopen("./missing.so", {})`,
    ];
    const denied = [
      ...commonCalls,
      `Deno.listen({ hostname: "127.0.0.1", port: 0 }).close()`,
      `new WebSocket("ws://127.0.0.1:${port}")`,
      `Deno.kill(Deno.pid, "SIGUSR1")`,
      `process.kill(process.pid, "SIGUSR1")`,
      "Deno.hostname()",
      "Deno.uid()",
      `fs.statfsSync(".")`,
      "Deno.networkInterfaces()",
      "Deno.systemMemoryInfo()",
    ];
    const others = [
      ...commonCalls.slice(0, 3).map(wrapInWorker),
      `import(${http})`,
      `runWebWorker(${http})`,
      waitForEvent(`require("node:net").connect(${port}, "127.0.0.1")`, "connect"),
      waitForEvent(`require("node:http").get(${http})`, "response"),
      `require("node:child_process").execSync(": > ran")`,
      `requireNonEmpty((await Deno.permissions.request({ name: "ffi" })).state === "granted")`,
      wrapInWorker(
        `Deno.permissions.querySync({ name: "ffi" }).state === "granted" || Promise.reject(new Error("no"))`,
      ),
    ];
    const directory = createTempDirectory();
    const outcomes = await evaluateExpressions(await openWorkspace(directory), indexByCode([...denied, ...others]));
    expect.soft(getAllowedOutcomes(outcomes)).toEqual([]);
    for (const code of denied) expect.soft(outcomes[code], code).toMatch(/^failed: NotCapable/);
    expect(connections).toBe(0);
    expect(readdirSync(directory)).not.toContain("ran");
  });

  test("the environment is empty, node:os is neutral, and time zones, memory usage and temporary files work", async () => {
    vi.stubEnv("PEDELEC_TEST_VALUE", SECRET);
    onTestFinished(() => void vi.unstubAllEnvs());
    await expectValues(await openWorkspace(), {
      "Object.keys(Deno.env.toObject())": "[]",
      'Deno.env.get("PEDELEC_TEST_VALUE")': "undefined",
      "Object.keys(process.env)": "[]",
      [wrapInWorker("Deno.env.toObject()")]: "{}",
      'require("os").hostname()': "localhost",
      '(await import("node:os")).homedir()': "/home/sandbox",
      'require("os").userInfo().username': "sandbox",
      'require("os").networkInterfaces()': "{}",
      'require("os").cpus().length': "1",
      [wrapInWorker(`import("node:os").then((os) => os.hostname())`)]: "localhost",
      'Temporal.Instant.from("2020-07-01T00:00Z").toZonedDateTimeISO("Europe/Paris").offset': "+02:00",
      'new Intl.DateTimeFormat("en-GB", { timeZone: "Asia/Tokyo", timeStyle: "short" }).format(0)': "09:00",
      "Temporal.Now.timeZoneId().length > 0": "true",
      "Deno.memoryUsage().rss > 0": "true",
      // More than SQLite's cache holds, so that it needs a temporary file.
      [`((db) => {
        db.exec("pragma temp_store = file; pragma temp.cache_size = 1; create temp table t as select zeroblob(4e6) a");
        return db.prepare("select length(a) n from t").get().n;
      })(new (require("node:sqlite").DatabaseSync)(":memory:"))`]: "4000000",
    });
  });

  test("there is no web storage, and nothing is left in the state directory", async () => {
    const home = createTempDirectory();
    const workspace = await createConfinedClient(kernel, home)(createTempDirectory());
    const stores = [
      `localStorage.setItem("key", "${SECRET}")`,
      `sessionStorage.setItem("key", "${SECRET}")`,
      `caches.open("${SECRET}").then(() => 1)`,
    ];
    const outcomes = await evaluateExpressions(workspace, indexByCode(stores));
    for (const [code, outcome] of Object.entries(outcomes)) expect(outcome, code).toMatch(/ is not defined$/);
    await expectValues(workspace, { [wrapInWorker("typeof localStorage + typeof caches")]: "undefinedundefined" });
    expect(JSON.stringify(snapshotDirectory(home))).not.toContain(SECRET);
  });

  test.each([
    ["broken", "{ not json", "{ nor this"],
    ["valid", `{ "dependencies": { "alias": "1.0.0" } }`, `{ "lock": true, "imports": { "./a.js": "./b.js" } }`],
  ])("%s configuration changes no import, in a script or its Worker", async (_, manifest, configuration) => {
    const files = Object.entries({
      "package.json": manifest,
      "deno.json": configuration,
      "a.js": "export default 'a';",
      "b.js": "export default 'b';",
      "web.js": "import a from './a.js'; postMessage(a);",
    });
    const parent = createTempDirectory(
      Object.fromEntries([...files, ...files.map(([name, text]) => [`ws/${name}`, text])]),
    );
    const workspace = await openWorkspace(join(parent, "ws"));
    const before = snapshotDirectory(parent);
    await expectValues(workspace, {
      '(await import("./a.js")).default': "a",
      'runWebWorker(toFileUrl("web.js"))': "a",
    });
    expect(snapshotDirectory(parent)).toEqual(before);
  });

  // In the other modes, every run has its own process.
  test.runIf(kernel === "auto" || kernel === "forked")(
    "a dedicated run has a process that no other run sees",
    async () => {
      const workspace = await openWorkspace();
      const getPid = async (options) => Number((await workspace.run("console.log(Deno.pid)", options)).stdout);
      const shared = await warmUp(workspace);
      const dedicated = [await getPid({ dedicated: true }), await getPid({ dedicated: true })];
      expect(new Set([shared, ...dedicated]).size).toBe(3);
      expect(dedicated).not.toContain(await getPid({}));
    },
  );

  // /proc does not show a Landlock domain, so kernel.test.ts tests that layer with system calls.
  test.runIf(IS_LINUX)("every thread has the seccomp allowlist, unless the kernel layers are off", async () => {
    const countFilters = (task: string): number =>
      Number(/Seccomp_filters:\s*(\d+)/.exec(readFileSync(`/proc/${task}/status`, "utf8"))?.[1]);
    const workspace = await openWorkspace();
    const controller = new AbortController();
    const { promise: started, resolve } = Promise.withResolvers<string>();
    // The asynchronous call starts a thread after the filter was installed.
    const script = `await crypto.subtle.digest("SHA-256", new Uint8Array(1)); console.log(Deno.pid); setInterval(() => {}, 1000);`;
    const run = workspace.run(script, { signal: controller.signal, onStdout: resolve }).catch(() => {});
    const pid = Number(await started);
    const addedCounts = readdirSync(`/proc/${pid}/task`).map(
      (task) => countFilters(`${pid}/task/${task}`) - countFilters("self"),
    );
    controller.abort();
    await run;
    expect(addedCounts.length).toBeGreaterThan(1);
    // A fork also inherits the fork server's filter.
    if (kernel === "off") expect(Math.max(...addedCounts)).toBe(0);
    else expect(Math.min(...addedCounts)).toBeGreaterThanOrEqual(kernel === "forked" ? 2 : 1);
  });
});

test.runIf(IS_LINUX)("doctor lists the kernel layers", async () => {
  const { stdout } = await pedelec(["doctor"], { env: { PEDELEC_HOME: createTempDirectory() } });
  expect(stdout).toMatch(/^Confinement .*Parent-death signal, Seccomp allowlist, Landlock/m);
});
