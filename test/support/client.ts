import { onTestFinished } from "vitest";
import { Pedelec, type PedelecOptions, type PedelecWorkspace } from "../../src/index.ts";
import { createTempDirectory, type Files } from "./directories.ts";

/** Creates an embedded client with its own state directory. It is closed after the test. */
export function createTestClient(options: PedelecOptions = {}): Pedelec {
  const pedelec = new Pedelec({ home: createTempDirectory(), ...options });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  return pedelec;
}

/** Opens a Workspace that contains `files`, on a new client. */
export async function createTestWorkspace(
  files: Files = {},
  options: PedelecOptions = {},
): Promise<{ pedelec: Pedelec; workspace: PedelecWorkspace }> {
  const directory = createTempDirectory(files);
  const pedelec = createTestClient(options);
  return { pedelec, workspace: await pedelec.openWorkspace(directory) };
}
