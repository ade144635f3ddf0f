import { access, constants, stat } from "node:fs/promises";
import { join } from "node:path";
import type { ProviderCode, ProviderInfo } from "../../core/provider.ts";
import type { Provider } from "../../core/threads.ts";
import { PRESETS } from "./presets.ts";
import { getSearchDirectories } from "./process.ts";

/** Reports whether each preset's command is installed. It starts none, so it cannot detect a missing sign-in. */
export function listProviders(defaultProvider: Provider | undefined): Promise<ProviderInfo[]> {
  const directories = getSearchDirectories(process.env.PATH);
  return Promise.all(
    Object.entries(PRESETS).map(async ([code, { name, command, installHint }]) => {
      const matches = await Promise.all(directories.map((directory) => isExecutableFile(join(directory, command))));
      const available = matches.includes(true);
      const error = available ? null : `The command ${JSON.stringify(command)} is not on PATH. ${installHint}.`;
      return { name, code: code as ProviderCode, available, isDefault: code === defaultProvider, error };
    }),
  );
}

async function isExecutableFile(path: string): Promise<boolean> {
  try {
    await access(path, constants.X_OK);
    return (await stat(path)).isFile();
  } catch {
    return false;
  }
}
