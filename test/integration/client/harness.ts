import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Pedelec, PedelecOptions, PedelecWorkspace, RunOptions, RunResult } from "../../../src/index.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";

/** Gives a client on some transport, whose runtime has these options and is closed after the test. */
export type ClientFactory = (options?: PedelecOptions) => Pedelec | Promise<Pedelec>;

export async function openWorkspaceWith(
  createClient: ClientFactory,
  files: Files = {},
  options: PedelecOptions = {},
): Promise<{ pedelec: Pedelec; workspace: PedelecWorkspace }> {
  const directory = createTempDirectory(files);
  const pedelec = await createClient(options);
  return { pedelec, workspace: await pedelec.openWorkspace(directory) };
}

export interface HeldRun {
  result: Promise<RunResult>;
  /** Lets the script print "released" and end. */
  release(): void;
}

/** Resolves once a script is running that has printed "held", and that goes on until it is released. */
export async function holdRun(workspace: PedelecWorkspace, options: RunOptions = {}): Promise<HeldRun> {
  const flag = `release-${crypto.randomUUID()}`;
  const script = `
    console.log("held");
    while (!(await Deno.stat("${flag}").catch(() => false))) await new Promise((next) => setTimeout(next, 5));
    console.log("released");`;
  return new Promise((resolve, reject) => {
    // Not through the client, which may be closing by then.
    const release = (): void => writeFileSync(join(workspace.path, flag), "");
    const result = workspace.run(script, { ...options, onStdout: () => resolve({ result, release }) });
    result.catch(reject);
  });
}
