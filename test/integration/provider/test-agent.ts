import { symlinkSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { onTestFinished, vi } from "vitest";
import { resolveProvider } from "../../../src/agents/provider/presets.ts";
import { createTempDirectory } from "../../support/directories.ts";

export const testAgent = { command: process.execPath, args: [fileURLToPath(new URL("agent.mjs", import.meta.url))] };

/** Puts the test agent on the PATH under a preset's command. */
export function stubPreset(preset: string) {
  const directory = createTempDirectory();
  symlinkSync(testAgent.args[0] as string, `${directory}/agent.mjs`);
  const printCatalog = `[ "$*" = "cli debug models" ] && exec echo '{"models":[]}'`;
  const script = `#!/bin/sh\n${printCatalog}\nexec node '${directory}/agent.mjs' "$@"`;
  writeFileSync(`${directory}/${resolveProvider(preset).command}`, script, { mode: 0o755 });
  vi.stubEnv("PATH", `${directory}:${process.env.PATH}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  return preset;
}
