import { createHash } from "node:crypto";
import { mkdirSync, symlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

/** The names of the Agent's CLI. */
export const AGENT_COMMANDS = ["pedelec-ts-runtime", "pedelec-deno"] as const;

/** Returns the absolute path of one of this package's executables. */
export function getExecutablePath(name: "pedelec" | (typeof AGENT_COMMANDS)[number]): string {
  const require = createRequire(import.meta.url);
  const manifest = require.resolve("#package");
  const { bin } = require(manifest) as { bin: Record<typeof name, string> };
  return join(dirname(manifest), bin[name]);
}

/** Returns a directory for a provider's PATH, which holds the Agent's CLI and nothing else. */
export function createAgentCliSymlinks(stateDirectory: string): string {
  const targets = AGENT_COMMANDS.map((name) => [name, getExecutablePath(name)] as const);
  // Several installations may share a state directory.
  const directory = join(stateDirectory, "bin", createHash("sha256").update(targets.join()).digest("hex").slice(0, 16));
  mkdirSync(directory, { recursive: true });
  for (const [name, target] of targets) {
    try {
      symlinkSync(target, join(directory, name));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
    }
  }
  return directory;
}
