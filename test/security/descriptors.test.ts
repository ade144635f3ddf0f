import { once } from "node:events";
import { closeSync, openSync, readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { pedelec } from "../e2e/cli/command.ts";
import { createTempDirectory } from "../support/directories.ts";
import { createConfinedClient, evaluateExpressions, KERNEL_MODES, SECRET, snapshotDirectory } from "./harness.ts";

const listOpenFiles = (pid) =>
  readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`);
    } catch {
      // The descriptor was closed after the listing.
      return [];
    }
  });

describe.runIf(process.platform === "linux")("a worker has open", () => {
  test.each(["spawn", "fork"])("no descriptor that the host inherited (%s)", async (start) => {
    const log = join(createTempDirectory(), "log");
    const fd = openSync(log, "a");
    onTestFinished(() => closeSync(fd));
    // Node does not pass its lowest descriptors to children, so use a high one.
    const stdio = ["pipe", "pipe", "pipe", ...Array(97).fill("ignore"), fd];
    const input = "console.log(Deno.pid); setInterval(() => {}, 1000);";
    const env = { PEDELEC_HOME: createTempDirectory(), PEDELEC_START: start };
    const host = pedelec(["run", "--workspace", createTempDirectory(), "-"], { input, env, stdio });
    const [pid] = await once(host.stdout, "data");
    expect(listOpenFiles(host.pid)).toContain(log);
    expect(listOpenFiles(Number(String(pid)))).not.toContain(log);
  });

  test.each(KERNEL_MODES)(
    "no file of the state directory, where none of its code is cached (kernel %s)",
    async (kernel) => {
      const home = createTempDirectory();
      const files = { "a.cjs": `module.exports = import("./b.mjs");`, "b.mjs": `export default "${SECRET}";` };
      const workspace = await createConfinedClient(kernel, home)(createTempDirectory(files));
      const controller = new AbortController();
      const { promise: pid, resolve } = Promise.withResolvers<string>();
      const options = { signal: controller.signal, onStdout: resolve };
      const run = workspace.run("console.log(Deno.pid); setInterval(() => {}, 1000);", options).catch(() => {});
      const openFiles = listOpenFiles(Number(await pid));
      controller.abort();
      await run;
      expect(openFiles.filter((target) => target.startsWith(home) && !target.includes("/claim-tokens-"))).toEqual([]);

      const { stdout } = await workspace.run(`import a from "./a.cjs"; console.log((await a).default)`);
      expect(stdout).toBe(`${SECRET}\n`);
      expect(JSON.stringify(snapshotDirectory(home))).not.toContain(SECRET);
    },
  );
});

test.each(KERNEL_MODES)("no handle adopts a descriptor but the standard ones (kernel %s)", async (kernel) => {
  const listAdoptableFds = (name) => `[...Array(64).keys()].slice(3).filter((fd) =>
    new (process.binding("${name.toLowerCase()}_wrap").${name})(0).open(fd) !== -9)`;
  const expressions = Object.fromEntries(["Pipe", "TCP", "UDP"].map((name) => [name, listAdoptableFds(name)]));
  const workspace = await createConfinedClient(kernel)(createTempDirectory());
  expect(await evaluateExpressions(workspace, expressions)).toEqual({ Pipe: "ok: []", TCP: "ok: []", UDP: "ok: []" });
  const tty = `[...Array(64).keys()].filter((fd) => {
    const context = {};
    new (process.binding("tty_wrap").TTY.prototype.constructor)(fd, context);
    return fd > 0 && context.code === undefined;
  })`;
  expect(await evaluateExpressions(workspace, { tty })).toEqual({ tty: "ok: [ 1, 2 ]" });
  const { stdout } = await workspace.run(`import { Socket } from "node:net";
    new Socket({ fd: 1, readable: false }).write("written", () => Deno.exit());`);
  expect(stdout).toBe("written");
});
