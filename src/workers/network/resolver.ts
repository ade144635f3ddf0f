import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";

export type ResolveHostname = (hostname: string) => Promise<LookupAddress[]>;

interface PendingLookup extends PromiseWithResolvers<LookupAddress[]> {
  waiterCount: number;
}

/**
 * The system's resolver occupies one of a few shared threads, and cannot be cancelled. So each Workspace has one
 * lookup in progress at a time, and a slow name server delays only that Workspace's requests.
 */
export class HostnameResolver {
  readonly #resolveHostname: ResolveHostname;
  /** By Workspace and hostname. The first lookup of each Workspace is in progress. */
  readonly #queues = new Map<string, Map<string, PendingLookup>>();

  constructor(resolveHostname: ResolveHostname = (hostname) => lookup(hostname, { all: true })) {
    this.#resolveHostname = resolveHostname;
  }

  /** The result may never settle once `signal` has aborted. */
  resolve(workspace: string, hostname: string, signal: AbortSignal): Promise<LookupAddress[]> {
    const isIdle = !this.#queues.has(workspace);
    const queue = this.#queues.getOrInsertComputed(workspace, () => new Map());
    const pending = queue.getOrInsertComputed(hostname, () => ({ ...Promise.withResolvers(), waiterCount: 0 }));
    pending.waiterCount++;
    const cancel = (): void => {
      if (--pending.waiterCount === 0 && queue.get(hostname) === pending) queue.delete(hostname);
    };
    signal.addEventListener("abort", cancel);
    if (isIdle) void this.#drainQueue(workspace, queue);
    return pending.promise.finally(() => signal.removeEventListener("abort", cancel));
  }

  async #drainQueue(workspace: string, queue: Map<string, PendingLookup>): Promise<void> {
    for (const [hostname, pending] of queue) {
      await this.#resolveHostname(hostname).then(pending.resolve, pending.reject);
      if (queue.get(hostname) === pending) queue.delete(hostname);
    }
    this.#queues.delete(workspace);
  }
}
