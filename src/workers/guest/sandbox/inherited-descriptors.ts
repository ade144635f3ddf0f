/** Removes the file descriptors that a worker inherits and must not use. */
import type { Confinement } from "../../wire.ts";
import { Libc, O_CLOEXEC } from "./libc.ts";
import { listProcEntries, readDescriptorTarget } from "./proc.ts";

const F_GETFD = 1;
const F_ADD_SEALS = 1033;
const ALL_SEALS = 15;
const MFD_ALLOW_SEALING = 2;

/**
 * On Linux, Node passes on most descriptors that its own parent left open, and Deno lets a script adopt any descriptor
 * by number. Unlike those, Deno's own descriptors have the close-on-exec flag.
 */
export function closeInheritedDescriptors({ kernel, env, placeholder }: Confinement): void {
  if (Deno.build.os !== "linux" || kernel === "inherited") return;
  const expectedFds = [0, 1, 2, ...(env.DENO_EXTRA_STDIO_FDS as string).split(",").map(Number)];
  const libc = new Libc();
  const openFds = listProcEntries(libc, "fd");
  for (const fd of openFds) {
    if (!expectedFds.includes(fd) && libc.call("fcntl", fd, F_GETFD) === 0) libc.call("close", fd);
  }
  // Each fork of a fork server replaces its own stdin.
  if (placeholder === undefined) {
    const stdinFds = openFds.filter((fd) => readDescriptorTarget(libc, fd) === "/dev/null");
    replaceStdin(libc, stdinFds);
  }
  libc.close();
}

/**
 * Replaces /dev/null with an empty, sealed memfd in each of `stdinFds`. When the host is root, a script could otherwise
 * change the mode of /dev/null through stdin.
 */
export function replaceStdin(libc: Libc, stdinFds: number[]): void {
  const emptyFd = libc.call("memfd_create", "stdin", MFD_ALLOW_SEALING);
  if (emptyFd < 0) return;
  libc.callOrThrow("fcntl", emptyFd, F_ADD_SEALS, ALL_SEALS);
  for (const fd of stdinFds) libc.callOrThrow("dup3", emptyFd, fd, fd === 0 ? 0 : O_CLOEXEC);
  libc.call("close", emptyFd);
}
