import { chmod, readdir, rm } from "node:fs/promises";
import { join } from "node:path";

/** Removes a file or a directory tree, even if a script has revoked its owner's permissions. It need not exist. */
export async function removeTree(path: string): Promise<void> {
  const options = { recursive: true, force: true, maxRetries: 3 };
  try {
    await rm(path, options);
  } catch {
    await restoreOwnerAccess(path);
    await rm(path, options);
  }
}

async function restoreOwnerAccess(directory: string): Promise<void> {
  try {
    await chmod(directory, 0o700);
    for (const entry of await readdir(directory, { withFileTypes: true })) {
      if (entry.isDirectory()) await restoreOwnerAccess(join(directory, entry.name));
    }
  } catch (error) {
    // A failed `rm` keeps removing other directories in the background.
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  }
}
