/** One FIFO queue for each Workspace, served round-robin. */
export class RoundRobinQueue<Item> {
  /** In the order in which they will be served. None is empty. */
  readonly #queues = new Map<string, Item[]>();
  size = 0;

  enqueue(workspace: string, item: Item): void {
    this.#queues.getOrInsert(workspace, []).push(item);
    this.size++;
  }

  delete(workspace: string, item: Item): void {
    const queue = this.#queues.get(workspace) ?? [];
    const index = queue.lastIndexOf(item);
    if (index >= 0) this.size -= queue.splice(index, 1).length;
    if (queue.length === 0) this.#queues.delete(workspace);
  }

  /** Removes the next item of the first Workspace that `isEligible` accepts. */
  dequeue(isEligible: (workspace: string) => boolean = () => true): Item | undefined {
    for (const [workspace, queue] of this.#queues) {
      if (!isEligible(workspace)) continue;
      this.#queues.delete(workspace);
      if (queue.length > 1) this.#queues.set(workspace, queue);
      this.size--;
      return queue.shift();
    }
    return undefined;
  }

  getLength(workspace: string): number {
    return this.#queues.get(workspace)?.length ?? 0;
  }

  /** Returns the newest item of the longest queue. In a tie that is the queue of `workspace`, which exceeded the limit. */
  selectEvictionCandidate(workspace: string): Item | undefined {
    let longest = this.#queues.get(workspace) ?? [];
    for (const queue of this.#queues.values()) if (queue.length > longest.length) longest = queue;
    return longest.at(-1);
  }
}
