import { type DetachedProcess, spawnDetached, unrefProcess } from "./child.ts";
import { getDenoPath } from "./deno-binary.ts";
import { DENO_ENV } from "./environment.ts";
import { resolveGuestEntry, STANDALONE_FLAGS } from "./launch.ts";

const RESTART_DELAY_MS = 250;

/**
 * Kills process groups when the host exits or is killed. The reaper process starts with the first group, waits for EOF
 * on its stdin, and does not keep the host's event loop alive.
 */
export class Reaper {
  readonly #groups = new Set<number>();
  #process: DetachedProcess | undefined;

  /** `group` is the pid of a process started with `detached`. */
  add(group: number): void {
    this.#groups.add(group);
    if (this.#process) this.#process.pipes[0]?.write(`+${group}\n`);
    else this.#start();
  }

  /** Must be called as soon as `group` exits, since its ID can then be reused. */
  delete(group: number): void {
    if (this.#groups.delete(group)) this.#process?.pipes[0]?.write(`-${group}\n`);
  }

  /** Kills the remaining groups, and waits for the reaper process to exit. */
  async close(): Promise<void> {
    const reaper = this.#process;
    this.#process = undefined;
    this.#groups.clear();
    reaper?.child?.ref();
    reaper?.pipes[0]?.end();
    await reaper?.exited;
  }

  #start(): void {
    if (this.#process || this.#groups.size === 0) return;
    let reaper: DetachedProcess;
    try {
      reaper = launchReaper();
    } catch {
      this.#scheduleRestart();
      return;
    }
    this.#process = reaper;
    unrefProcess(reaper);
    for (const group of this.#groups) reaper.pipes[0]?.write(`+${group}\n`);
    void reaper.exited.then(() => {
      if (this.#process !== reaper) return;
      this.#process = undefined;
      this.#scheduleRestart();
    });
  }

  #scheduleRestart(): void {
    setTimeout(() => this.#start(), RESTART_DELAY_MS).unref();
  }
}

/** It is detached, since a signal to the host's group must not terminate the reaper first. */
function launchReaper(): DetachedProcess {
  return spawnDetached(getDenoPath(), ["run", ...STANDALONE_FLAGS, "--allow-run", resolveGuestEntry("reaper")], {
    cwd: "/",
    env: DENO_ENV,
    stdio: ["pipe", "ignore", "ignore"],
  });
}
