// Codex's `apply_patch` matches a patch against any file of the user before it requests permission, so its errors
// disclose the file's existence and lines. It has no configuration key: a model gets the tool if its catalog entry has
// an `apply_patch_tool_type`. With an explicit catalog, a model that has no entry does not get it either.
import { join } from "node:path";
import { text } from "node:stream/consumers";
import * as z from "zod/mini";
import { selectDirectoryOpener } from "../../workspace/directory.ts";
import { writeFileAtomically } from "../../workspace/file-io.ts";
import { ProviderProcess } from "./process.ts";
import type { LaunchSettings, ResolvedProvider } from "./resolved-provider.ts";

const CATALOG_FILE_NAME = "codex-models.json";
const catalogSchema = z.looseObject({ models: z.array(z.looseObject({})) });

export function getCodexCatalogPath(stateDirectory: string): string {
  return join(stateDirectory, CATALOG_FILE_NAME);
}

/** Writes the installed Codex's model catalog to the state directory, with `apply_patch` disabled for every model. */
export async function writeCodexCatalog(
  provider: ResolvedProvider,
  settings: LaunchSettings,
  signal: AbortSignal,
): Promise<void> {
  const catalog = await readCodexCatalog(provider, settings, signal);
  const models = catalog.models.map((model) => ({ ...model, apply_patch_tool_type: null }));
  const bytes = Buffer.from(JSON.stringify({ ...catalog, models }));
  const directory = await selectDirectoryOpener()(settings.home);
  // Another Session's Codex may be reading the file.
  await writeFileAtomically(directory, CATALOG_FILE_NAME, bytes).finally(() => directory.close());
}

async function readCodexCatalog(
  provider: ResolvedProvider,
  { home }: LaunchSettings,
  signal: AbortSignal,
): Promise<z.infer<typeof catalogSchema>> {
  const args = ["cli", "debug", "models"];
  // The command reads `config.toml`, but not the adapter's `CODEX_CONFIG`.
  const { model_catalog_json: userCatalogPath } = JSON.parse(process.env.CODEX_CONFIG || "{}");
  if (userCatalogPath) args.push("-c", `model_catalog_json=${JSON.stringify(userCatalogPath)}`);
  // In the Workspace, the command could load a `.codex/config.toml` that a script wrote.
  const command = new ProviderProcess({ ...provider, args }, { workspace: "/", home });
  const stopCommand = (): void => void command.stop();
  signal.addEventListener("abort", stopCommand);
  try {
    const [output, exitDescription] = await Promise.all([text(command.child.stdout), command.exitDescription]);
    if (command.child.exitCode !== 0)
      throw new Error(`"${provider.command} ${args.join(" ")}" ${exitDescription} ${command.stderrTail}`.trim());
    return catalogSchema.parse(JSON.parse(output));
  } finally {
    signal.removeEventListener("abort", stopCommand);
  }
}
