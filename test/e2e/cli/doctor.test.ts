import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { HAS_CHECKPOINTS } from "../../unit/workers/fixture.ts";
import { pedelec } from "./command.ts";

test("shows the pinned Deno, the state directory and the confinement", async () => {
  const { dependencies } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
  const home = createTempDirectory();
  const { stdout, exitCode } = await pedelec(["doctor"], { env: { PEDELEC_HOME: home } });
  expect(stdout).toMatch(new RegExp(`^Deno +${dependencies.deno} `, "m"));
  expect(stdout).toContain(home);
  expect(stdout).toMatch(/^Confinement +\S/m);
  expect(exitCode).toBe(0);
});

test.runIf(HAS_CHECKPOINTS).each([
  [{ PEDELEC_START: "auto" }, "Forked from a shared fork server, and restored from a checkpoint after each run"],
  [{ PEDELEC_START: "spawn" }, "Forked from a fork server each, and restored from a checkpoint after each run"],
  [{ PEDELEC_CHECKPOINT: "off" }, "A process for each run, with no checkpoints: they are switched off"],
])("shows how workers start with %j", async (env, expected) => {
  const { stdout } = await pedelec(["doctor"], { env: { PEDELEC_HOME: createTempDirectory(), ...env } });
  expect(stdout).toMatch(new RegExp(`^Workers +${expected}$`, "m"));
});
