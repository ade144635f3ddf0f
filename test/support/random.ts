/** A seeded pseudorandom generator, so that a failure is reproducible. */
export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1);
  }

  below(limit: number): number {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.#state / 2 ** 32) * limit);
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)] as T;
  }

  text(characters: number): string {
    return Array.from({ length: characters }, () => this.pick(["a", "z", "\n", '"', "é", "€", "😀"])).join("");
  }

  chunks(bytes: Buffer): Buffer[] {
    const largest = this.pick([1, 3, 30, bytes.length]) + (bytes.length >> 6);
    const chunks: Buffer[] = [];
    for (let offset = 0; offset < bytes.length;) {
      const end = offset + 1 + this.below(largest);
      chunks.push(bytes.subarray(offset, end));
      offset = end;
    }
    return chunks;
  }
}

export function forSeeds(count: number, check: (random: Random) => void): void {
  for (let seed = 0; seed < count; seed++) {
    try {
      check(new Random(seed));
    } catch (error) {
      (error as Error).message += ` (seed ${seed})`;
      throw error;
    }
  }
}
