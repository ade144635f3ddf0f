import type { PedelecWorkspace } from "../../src/index.ts";

/** Runs scripts until two consecutive ones share a process, and returns that process's id. */
export async function warmUp(workspace: PedelecWorkspace): Promise<number> {
  let previous: number | undefined;
  for (let attempt = 0; attempt < 50; attempt++) {
    const pid = Number((await workspace.run("console.log(Deno.pid)")).stdout);
    if (pid === previous) return pid;
    previous = pid;
  }
  throw new Error("No process was reused in 50 trivial runs");
}
