const MAX_CONCURRENT_READS = 2;

interface TenantReads {
  activeCount: number;
  waiters: (() => void)[];
}

/** Limits each tenant's concurrent file reads, whose bytes enter the byte budget only as replies. */
export class ReadThrottle {
  readonly #tenants = new Map<string, TenantReads>();

  async run<Result>(tenant: string, read: () => Promise<Result>): Promise<Result> {
    const reads = this.#tenants.getOrInsert(tenant, { activeCount: 0, waiters: [] });
    if (reads.activeCount < MAX_CONCURRENT_READS) reads.activeCount++;
    else await new Promise<void>((resolve) => reads.waiters.push(resolve));
    try {
      return await read();
    } finally {
      const resumeNext = reads.waiters.shift();
      if (resumeNext) resumeNext();
      else if (--reads.activeCount === 0) this.#tenants.delete(tenant);
    }
  }
}
