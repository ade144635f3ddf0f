import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

test.each(["spawn", "fork"])("a host that is out of descriptors refuses runs, and recovers (%s)", async (start) => {
  const input = `
      import { closeSync, openSync } from "node:fs";
      import { Pedelec } from ${JSON.stringify(new URL("../../../dist/bundle/index.js", import.meta.url))};
      const pedelec = new Pedelec({ home: ${JSON.stringify(createTempDirectory())} });
      const workspace = await pedelec.openWorkspace(${JSON.stringify(createTempDirectory())});
      const run = () => workspace.run("", { dedicated: true }).then(() => "ran", (error) => error.code + " " + error.message);
      const waitUntil = async (predicate) => { while (!(await predicate())) await new Promise((resolve) => setTimeout(resolve, 10)); };
      const descriptors = [];
      let outcome = await run();
      console.log(outcome);
      // An exited worker's descriptors are closed asynchronously, and may suffice for one more run.
      for (let attempt = 0; attempt < 10 && outcome === "ran"; attempt++) {
        await waitUntil(async () => (await pedelec.stats()).workers.total === 0);
        try { for (;;) descriptors.push(openSync("/dev/null")); } catch {}
        descriptors.splice(0, 3).forEach((fd) => closeSync(fd));
        outcome = await run();
      }
      console.log(outcome);
      descriptors.forEach((fd) => closeSync(fd));
      await waitUntil(async () => (await run()) === "ran");
      await pedelec.close();`;
  const shell = ["-c", 'ulimit -n 200 && exec "$0" --input-type=module', process.execPath];
  const { stdout } = await execa("sh", shell, { input, env: { PEDELEC_START: start }, timeout: 50_000 });
  expect(stdout).toMatch(/^ran\nDENO_RUNTIME_UNAVAILABLE .*too many open files/);
});

test.runIf(process.platform === "linux")(
  "idle workers are evicted for descriptors, and runs that do not fit are queued",
  async () => {
    const directories = Array.from({ length: 100 }, () => createTempDirectory());
    const input = `
    import { Pedelec } from ${JSON.stringify(new URL("../../../dist/bundle/index.js", import.meta.url))};
    const pedelec = new Pedelec({ home: ${JSON.stringify(createTempDirectory())}, maxConcurrentRuns: 100 });
    const workspaces = [];
    for (const path of ${JSON.stringify(directories)}) workspaces.push(await pedelec.openWorkspace(path));
    for (const workspace of workspaces) await workspace.run("");
    await Promise.all(workspaces.map((workspace) => workspace.run("setTimeout(() => {}, 50)")));
    const { completed, workers } = await pedelec.stats();
    console.log(JSON.stringify({ completed, reasons: Object.keys(workers.retired) }));
    await pedelec.close();`;
    const shell = ["-c", 'ulimit -n 200 && exec "$0" --input-type=module', process.execPath];
    const { stdout } = await execa("sh", shell, { input, timeout: 50_000 });
    expect(JSON.parse(stdout)).toEqual({ completed: 200, reasons: ["evicted"] });
  },
);
