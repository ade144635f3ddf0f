import { PedelecError } from "./errors.ts";
import { MIB } from "./limits.ts";

/** A tenant may always hold this much, so that its small calls succeed whatever the others hold. */
const GUARANTEED_BYTES = MIB / 4;
const MIN_TOTAL_BYTES = 256 * MIB;
const MAX_TOTAL_BYTES = 1024 * MIB;
/** A reply of this size costs no more than the error that would replace it. */
const SMALL_REPLY_BYTES = 4096;

interface Account {
  heldBytes: number;
  /** The part of `heldBytes` that is in replies. */
  unsentBytes: number;
}

/**
 * Bounds the requests, unsent replies and tool arguments that the host holds. A tenant's share is half of what the
 * other tenants leave, so no tenant can exhaust the budget.
 */
export class ByteBudget {
  readonly totalBytes: number;
  /** Has no entry for a tenant that holds nothing. */
  readonly #accounts = new Map<string, Account>();
  #usedBytes = 0;

  /** A quarter of `memoryBytes`. At the minimum, a tenant's half still fits the largest request. */
  constructor(memoryBytes: number) {
    this.totalBytes = Math.min(MAX_TOTAL_BYTES, Math.max(MIN_TOTAL_BYTES, memoryBytes / 4));
  }

  get usedBytes(): number {
    return this.#usedBytes;
  }

  /** `tenant` is a Workspace's path, or "" for the holders of the service token. */
  createLease(tenant: string): ByteLease {
    return new ByteLease(this, tenant);
  }

  getUsage(tenant: string): Account & { shareBytes: number } {
    const { heldBytes = 0, unsentBytes = 0 } = this.#accounts.get(tenant) ?? {};
    const shareBytes = Math.max(GUARANTEED_BYTES, (this.totalBytes - this.#usedBytes + heldBytes) / 2);
    return { heldBytes, unsentBytes, shareBytes };
  }

  /** Both counts are signed differences. */
  adjustUsage(tenant: string, reservedBytes: number, unsentBytes: number): void {
    if (reservedBytes === 0 && unsentBytes === 0) return;
    const account = this.#accounts.getOrInsert(tenant, { heldBytes: 0, unsentBytes: 0 });
    this.#usedBytes += reservedBytes + unsentBytes;
    account.heldBytes += reservedBytes + unsentBytes;
    account.unsentBytes += unsentBytes;
    if (account.heldBytes === 0) this.#accounts.delete(tenant);
  }
}

/** The part of a `ByteBudget` that one request or connection holds. */
export class ByteLease {
  readonly #budget: ByteBudget;
  readonly tenant: string;
  #reservedBytes = 0;
  #unsentBytes = 0;

  constructor(budget: ByteBudget, tenant: string) {
    this.#budget = budget;
    this.tenant = tenant;
  }

  /** The tenant's unsent bytes alone exceed the whole budget, which streamed output can cause. */
  get isOverdrawn(): boolean {
    return this.#budget.getUsage(this.tenant).unsentBytes > this.#budget.totalBytes;
  }

  /** Adds `byteCount` to the lease, or throws `QUEUE_FULL` if it exceeds the tenant's share. */
  reserve(byteCount: number): void {
    const { heldBytes, shareBytes } = this.#budget.getUsage(this.tenant);
    if (heldBytes + byteCount <= shareBytes) {
      this.#reservedBytes += byteCount;
      this.#budget.adjustUsage(this.tenant, byteCount, 0);
      return;
    }
    const problem = `The request's ${byteCount} bytes exceed the caller's share of the ${this.#describeBudget()}.`;
    throw new PedelecError("QUEUE_FULL", `${problem} Nothing has run; try it again later.`);
  }

  /**
   * Throws `RUN_LOST` if a reply must be discarded. The work is already done, so the tenant may exceed its share by one
   * reply, and the error is not `QUEUE_FULL`, which clients retry.
   */
  assertReplyFits(byteCount: number): void {
    if (byteCount <= SMALL_REPLY_BYTES) return;
    const { heldBytes, unsentBytes, shareBytes } = this.#budget.getUsage(this.tenant);
    // A share shrinks when other tenants arrive, which must not cost a client that reads promptly its replies.
    if (heldBytes < shareBytes || unsentBytes < shareBytes / 4) return;
    const problem = `The request was handled, but its reply of ${byteCount} bytes was discarded.`;
    const cause = `The caller has used its share of the ${this.#describeBudget()}.`;
    throw new PedelecError("RUN_LOST", `${problem} ${cause} Read replies promptly, or request fewer at once.`);
  }

  /** Applies regardless of the tenant's share. */
  setUnsentBytes(byteCount: number): void {
    this.#budget.adjustUsage(this.tenant, 0, byteCount - this.#unsentBytes);
    this.#unsentBytes = byteCount;
  }

  /** The lease can be used again afterwards. */
  release(): void {
    this.#budget.adjustUsage(this.tenant, -this.#reservedBytes, -this.#unsentBytes);
    this.#reservedBytes = this.#unsentBytes = 0;
  }

  #describeBudget(): string {
    return `${Math.round(this.#budget.totalBytes / MIB)} MiB for requests in progress and unsent replies`;
  }
}
