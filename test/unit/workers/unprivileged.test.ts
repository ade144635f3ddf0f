import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { HAS_CHECKPOINTS } from "./fixture.ts";

test.runIf(HAS_CHECKPOINTS)("a host without capabilities builds a script's checkpoint", async () => {
  const input = `import { setTimeout } from "node:timers/promises";
    import { Pedelec } from "pedelec-runtime";
    const workspace = await new Pedelec().openWorkspace(${JSON.stringify(createTempDirectory())});
    for (;;) await Promise.all([workspace.call("export default () => 1"), setTimeout(20)]);`;
  // Root keeps its user ID, so that it can read the checkout wherever that is.
  const options = process.getuid?.() === 0 ? ["--bounding-set=-all", "--inh-caps=-all"] : [];
  const env = { PEDELEC_HOME: createTempDirectory(), NODE_DEBUG: "pedelec" };
  const host = execa("setpriv", [...options, process.execPath, "--input-type=module"], { input, env, reject: false });
  onTestFinished(async () => {
    host.kill();
    await host;
  });
  let trace = "";
  host.stderr.on("data", (chunk) => {
    trace += chunk;
  });
  await expect.poll(() => /\(script\) has (\d+) steps/.exec(trace)?.[1], { timeout: 55_000 }).toBe("2");
});
