import { readFileSync, writeFileSync } from "node:fs";
import { resolve, sep } from "node:path";

export interface SyncHostFiles {
  readFile(path: string): string;
  writeFile(path: string, text: string): void;
}

/** Paths are validated lexically, which is the cheapest confinement. */
export function createHostFiles(workspace: string): SyncHostFiles {
  const resolvePath = (path: string): string => {
    const absolutePath = resolve(workspace, path);
    if (!absolutePath.startsWith(workspace + sep)) throw new Error(`${path} is outside the Workspace ${workspace}.`);
    return absolutePath;
  };
  return {
    readFile: (path) => readFileSync(resolvePath(path), "utf8"),
    writeFile: (path, text) => writeFileSync(resolvePath(path), text),
  };
}
