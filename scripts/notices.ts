import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Metafile } from "esbuild";

/** Writes the license of each bundled package, as redistribution requires. */
export async function writeNotices(metafiles: Metafile[]): Promise<void> {
  const inputs = metafiles.flatMap(({ inputs }) => Object.keys(inputs));
  const packageDirectories = new Set(
    inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
  );
  await writeFile("dist/LICENSES.txt", (await Promise.all([...packageDirectories].sort().map(readLicense))).join("\n"));
}

async function readLicense(directory: string): Promise<string> {
  const file = (await readdir(directory)).find((name) => /^licen[cs]e/i.test(name));
  if (!file) throw new Error(`${directory} is bundled, but has no LICENSE file.`);
  return `=== ${directory.split("node_modules/").at(-1)} ===\n\n${await readFile(join(directory, file), "utf8")}`;
}
