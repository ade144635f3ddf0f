import { CLAIM_TOKENS_FD, FETCH_FD, FORK_SOCKET_FDS } from "../../wire.ts";
import type { RuntimeDescriptors } from "../checkpoint/kernel-state.ts";
import { Fd } from "../checkpoint/native.ts";
import { PROCESSOR } from "../checkpoint/processor.ts";
import { replaceStdin } from "../sandbox/inherited-descriptors.ts";
import { AT_FDCWD, type Libc, O_PATH } from "../sandbox/libc.ts";
import {
  listProcEntries,
  openUsageFiles,
  readDescriptorTarget,
  readProcFile,
  type UsageDescriptors,
} from "../sandbox/proc.ts";

export const O_NONBLOCK = 0o4000;
export const USAGE_FDS: UsageDescriptors = { io: Fd.Io, status: Fd.Status, clearRefs: Fd.ClearRefs };
const F_SETPIPE_SZ = 1031;
const EPOLL_CTL_ADD = 1;

/** The fork server's descriptors. Deno knows them by number, so a fork replaces each with one of its own. */
export class Descriptors {
  readonly runtime: RuntimeDescriptors;
  readonly #libc: Libc;
  /** For each of the host's sockets, its descriptor and Deno's duplicates. */
  readonly #socketFds: number[][];
  readonly #claimTokenFds: number[];
  readonly #otherFds: number[];

  constructor(libc: Libc) {
    const targets = new Map(listProcEntries(libc, "fd").map((fd) => [fd, readDescriptorTarget(libc, fd)]));
    const takeFds = (target: string | undefined): number[] =>
      [...targets.keys()].filter((fd) => targets.get(fd) === target && targets.delete(fd));
    this.#libc = libc;
    this.#socketFds = FORK_SOCKET_FDS.map((fd) => takeFds(targets.get(fd)));
    this.#claimTokenFds = takeFds(targets.get(CLAIM_TOKENS_FD));
    const epoll = takeFds("anon_inode:[eventpoll]");
    const [waker, ...otherWakers] = takeFds("anon_inode:[eventfd]");
    takeFds("");
    const stdio = [takeFds("/dev/null"), ...this.#socketFds.slice(0, 2)];
    this.#otherFds = [...targets.keys()];
    const registration = new RegExp(`tfd: +${waker} events: +(\\w+) data: +(\\w+)`).exec(
      readProcFile(libc, `fdinfo/${epoll[0]}`),
    );
    const hasUnknownFd = [...targets].some(([fd, target]) => target.startsWith("anon_inode") || fd >= Fd.FirstRuleFile);
    if (!registration || otherWakers.length > 0 || hasUnknownFd) {
      throw new Error("Deno's event loop has other descriptors than one epoll instance and one eventfd");
    }
    const wakerEvent = new DataView(new ArrayBuffer(PROCESSOR.epollDataOffset + 8));
    wakerEvent.setUint32(0, Number(`0x${registration[1]}`), true);
    wakerEvent.setBigUint64(PROCESSOR.epollDataOffset, BigInt(`0x${registration[2]}`), true);
    this.runtime = {
      stdio,
      channel: this.#socketFds[2] as number[],
      fetchDuplicates: (this.#socketFds[3] as number[]).filter((fd) => fd !== FETCH_FD),
      epoll,
      waker: waker as number,
      wakerEvent: new Uint8Array(wakerEvent.buffer),
    };
    // With no free number below `Fd.FirstFree`, one range holds all that a run opens.
    let filler = 0;
    while (filler < Fd.FirstFree) filler = libc.callOrThrow("openat", AT_FDCWD, "/dev/null", O_PATH);
    libc.call("close", filler);
    this.openProcFiles();
  }

  /** A descriptor in `/proc/self` keeps naming the process that opened it. */
  openProcFiles(): void {
    const files = { pagemap: Fd.Pagemap, maps: Fd.Maps, statm: Fd.Statm, task: Fd.TaskDirectory, fd: Fd.FdDirectory };
    for (const [name, fd] of Object.entries(files)) {
      this.moveTo(this.#libc.callOrThrow("openat", AT_FDCWD, `/proc/self/${name}`, 0), [fd]);
    }
    for (const [name, fd] of Object.entries(openUsageFiles(this.#libc))) {
      if (fd >= 0) this.moveTo(fd, [USAGE_FDS[name as keyof UsageDescriptors]]);
    }
  }

  /** In a new fork. `sockets` are in the order of `FORK_SOCKET_FDS`, and may lack the last. */
  replaceAll(sockets: number[]): void {
    const libc = this.#libc;
    const { stdio, epoll, waker, wakerEvent } = this.runtime;
    for (const [index, socket] of sockets.entries()) this.moveTo(socket, this.#socketFds[index] as number[]);
    replaceStdin(libc, stdio[0] as number[]);
    // Each Web Worker's event loop polls one of the other descriptors, so they must be pollable and never ready.
    const unusedFds = [...this.#otherFds, ...this.#socketFds.slice(sockets.length).flat()];
    this.moveTo(libc.callOrThrow("eventfd2", 0, O_NONBLOCK), unusedFds);
    // The host opens this pipe through /proc. A user's pipes share a small budget, so it has two pages: a single
    // page, once filled, accepts nothing until all of it has been read.
    const pipeFds = new Int32Array(2);
    libc.callOrThrow("pipe2", pipeFds, O_NONBLOCK);
    libc.call("fcntl", pipeFds[0] as number, F_SETPIPE_SZ, 8192);
    libc.call("close", pipeFds[1] as number);
    this.moveTo(pipeFds[0] as number, this.#claimTokenFds);
    // Forks that shared these would take each other's wake-ups.
    this.moveTo(libc.callOrThrow("eventfd2", 1, O_NONBLOCK), [waker]);
    this.moveTo(libc.callOrThrow("epoll_create1", 0), epoll);
    libc.callOrThrow("epoll_ctl", epoll[0] as number, EPOLL_CTL_ADD, waker, wakerEvent);
    this.openProcFiles();
  }

  /** Gives `fd`'s file the numbers `targetFds`, and closes `fd`. */
  moveTo(fd: number, targetFds: number[]): void {
    for (const target of targetFds) this.#libc.callOrThrow("dup3", fd, target, 0);
    this.#libc.call("close", fd);
  }
}
