/**
 * State in Deno's native memory that no checkpoint may carry from one process or run to another, and that no call can
 * change: the paths that its permissions name, two random generators, and the main thread's ID. The fork server finds
 * their addresses once. The resume chain overwrites them after every restore.
 */
import { core } from "../runtime.ts";
import { CallChain } from "./call-chain.ts";
import {
  CONTROL_ADDRESS,
  controlBytes,
  controlWords,
  createMemoryView,
  libc,
  Offset,
  PAGE_BYTES,
  STEP_BYTES,
  State,
} from "./native.ts";

export interface AddressRange {
  start: number;
  end: number;
}

/** SQLite's generator is a ChaCha state, which starts with these bytes. Its key and its unused output follow. */
const CHACHA_CONSTANT = "expand 32-byte k";
export const SQLITE_SECRET_BYTES = 48 + 64;
export const V8_GENERATOR_BYTES = 16;
const THREAD_DESCRIPTOR_BYTES = 1024;
const PERMISSION_NAMES = ["read", "write"] as const;
const MAX_SEARCH_ATTEMPT_COUNT = 8;
const SLASH = 0x2f;

const resumeChain = new CallChain(Offset.ResumeChain, 16);
const resumeChainTail = new CallChain(Offset.ResumeChain + STEP_BYTES, 15);

export class NativeState {
  /** The state from which V8 seeds `Math.random` in each context, on first use. */
  readonly v8GeneratorAddress: number;
  readonly sqliteSecretAddress: number;
  readonly #threadIdAddress: number;
  readonly #placeholder: Uint8Array;
  readonly #permissionAddresses: number[][];

  /**
   * `heap` is the main thread's `malloc` heap, and `dataSegment` holds Deno's static variables. `placeholder` is the
   * granted path.
   */
  constructor(heap: AddressRange, dataSegment: AddressRange, placeholder: string) {
    // Hashing an object makes V8 draw one number.
    this.v8GeneratorAddress = findGenerator(heap, () => new WeakSet().add({}), 1);
    this.sqliteSecretAddress =
      requireSingleAddress(findBytes(dataSegment, core.encode(CHACHA_CONSTANT)), "SQLite's random state") +
      CHACHA_CONSTANT.length;
    const threadAddress = Number(libc.pthread_self());
    const threadId = new Uint8Array(Int32Array.of(Deno.pid, 0).buffer, 0, 4);
    const idAddresses = findBytes({ start: threadAddress, end: threadAddress + THREAD_DESCRIPTOR_BYTES }, threadId);
    this.#threadIdAddress = requireSingleAddress(
      idAddresses.filter((address) => address % 8 === 0),
      "The main thread's ID",
    );
    this.#permissionAddresses = findPermissionPaths(heap, placeholder);
    this.#placeholder = core.encode(placeholder);
    resumeChain.addSyscall("getrusage", 0, CONTROL_ADDRESS + Offset.UsageAfterRestore);
    resumeChain.linkTo(Offset.ResumeContext);
  }

  /** In a new fork: grants it `directory`, now and after every restore. */
  grantDirectory(directory: string, readOnly: boolean): void {
    const pathBytes = this.#placeholder.length;
    resumeChainTail.stepCount = 0;
    for (const [index, addresses] of this.#permissionAddresses.entries()) {
      const offset = Offset.PermissionPaths + index * PAGE_BYTES;
      // The path is padded with trailing slashes, which do not change its meaning.
      controlBytes.fill(SLASH, offset, offset + pathBytes);
      controlBytes.set(
        readOnly && PERMISSION_NAMES[index] === "write" ? this.#placeholder : core.encode(directory),
        offset,
      );
      for (const address of addresses) resumeChainTail.addCopy(address, CONTROL_ADDRESS + offset, pathBytes);
    }
    resumeChainTail.addCopy(this.#threadIdAddress, CONTROL_ADDRESS + State.ProcessId * 4, 4);
    // `getrandom` cannot fail or return a short count for up to 256 bytes.
    resumeChainTail.addSyscall("getrandom", this.v8GeneratorAddress, V8_GENERATOR_BYTES, 0);
    resumeChainTail.addSyscall("getrandom", this.sqliteSecretAddress, SQLITE_SECRET_BYTES, 0);
    resumeChainTail.linkTo(Offset.ReturnContext);
    resumeChainTail.run();
    resumeChainTail.linkTo(Offset.ResumeContext);
    resumeChain.linkTo(controlWords[State.IsVerifying] ? Offset.VerificationChain : resumeChainTail.offset);
  }
}

/** Returns the address of each occurrence of `pattern`. */
export function findBytes({ start, end }: AddressRange, pattern: Uint8Array): number[] {
  const memory = Buffer.from(createMemoryView(start, end - start));
  const addresses: number[] = [];
  for (let index = memory.indexOf(pattern); index >= 0; index = memory.indexOf(pattern, index + 1)) {
    addresses.push(start + index);
  }
  return addresses;
}

export function requireSingleAddress(addresses: number[], description: string): number {
  if (addresses.length !== 1) throw new Error(`${description} was found at ${addresses.length} addresses, not at one`);
  return addresses[0] as number;
}

/** Returns the address of the xorshift128+ state, two 64-bit words in `range`, that `draw` advances by `stepCount`. */
export function findGenerator({ start, end }: AddressRange, draw: () => unknown, stepCount: number): number {
  const current = new Int32Array(createMemoryView(start, end - start));
  // V8 itself may draw at the same time, for example in a garbage collection.
  for (let attemptCount = 0; attemptCount < MAX_SEARCH_ATTEMPT_COUNT; attemptCount++) {
    const previous = current.slice();
    draw();
    const index = findAdvancedState(previous, current.slice(), stepCount);
    if (index >= 0) return start + index * 4;
  }
  throw new Error(`No random generator that advances by ${stepCount} steps was found`);
}

function findAdvancedState(previous: Int32Array, current: Int32Array, stepCount: number): number {
  const readState = (words: Int32Array, index: number): BigUint64Array =>
    new BigUint64Array(words.buffer, index * 4, 2);
  for (let index = 0; index + 4 <= current.length; index += 2) {
    // The upper halves of pointers and counters rarely change.
    if (current[index + 1] === previous[index + 1] || current[index + 3] === previous[index + 3]) continue;
    let [first = 0n, second = 0n] = readState(previous, index);
    for (let count = 0; count < stepCount; count++) {
      const mixed = first ^ BigInt.asUintN(64, first << 23n);
      [first, second] = [second, mixed ^ (mixed >> 17n) ^ second ^ (second >> 26n)];
    }
    if (first && readState(current, index).join() === `${first},${second}`) return index;
  }
  return -1;
}

/** The heap holds many copies of the placeholder. A permission's own is one whose change revokes that permission. */
function findPermissionPaths(heap: AddressRange, placeholder: string): number[][] {
  const pattern = core.encode(placeholder);
  const changedPattern = pattern.with(-1, 0x21);
  const addressesByName: number[][] = [[], []];
  for (const address of findBytes(heap, pattern)) {
    const copy = Buffer.from(createMemoryView(address, pattern.length));
    // Free memory may be allocated at any time, so each write is preceded by a comparison.
    if (!copy.equals(pattern)) continue;
    copy[pattern.length - 1] = 0x21;
    const states = PERMISSION_NAMES.map((name) => Deno.permissions.querySync({ name, path: placeholder }).state);
    if (!copy.equals(changedPattern)) continue;
    copy[pattern.length - 1] = pattern.at(-1) as number;
    for (const [index, state] of states.entries()) if (state !== "granted") addressesByName[index]?.push(address);
  }
  if (addressesByName.some((addresses) => addresses.length === 0)) {
    throw new Error("The paths of Deno's permissions were not found");
  }
  return addressesByName;
}
