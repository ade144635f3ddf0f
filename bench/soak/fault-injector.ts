import type { Random } from "../../test/support/random.ts";
import { killIfAlive, listDescendants } from "../support/processes.ts";

/** Which kills target a fork server. They are early because each restarts the pool, which would hide later growth. */
const FORK_SERVER_KILL_NUMBERS = [2, 50, 100];

/** Kills the service's workers, and occasionally a fork server, whose workers exit with it. */
export class FaultInjector {
  readonly killCounts = { workers: 0, forkServers: 0 };
  /** The upper bound on lost runs: one for each process that a kill terminated. */
  maxLostRuns = 0;
  readonly #servicePid: number;
  readonly #killedPids = new Set<number>();
  #attemptCount = 0;

  constructor(servicePid: number) {
    this.#servicePid = servicePid;
  }

  killRandomProcess(random: Random): void {
    const processes = listDescendants(this.#servicePid);
    const parentPids = new Set(processes.map(({ parentPid }) => parentPid));
    const forkServers = processes.filter(({ pid }) => parentPids.has(pid));
    const targetsForkServer = forkServers.length > 0 && FORK_SERVER_KILL_NUMBERS.includes(++this.#attemptCount);
    const pid = random.pick(targetsForkServer ? forkServers : processes.filter(({ pid }) => !parentPids.has(pid)))?.pid;
    if (pid === undefined || !killIfAlive(pid)) return;
    this.#killedPids.add(pid);
    this.killCounts[targetsForkServer ? "forkServers" : "workers"]++;
    this.maxLostRuns += targetsForkServer ? processes.length : 1;
  }

  wasKilled(pid: number): boolean {
    return this.#killedPids.has(pid);
  }
}
