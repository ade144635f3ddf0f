import { CONTROL_ADDRESS, callKernel, callKernelOrThrow, controlWords, Offset } from "../checkpoint/native.ts";

/** Replaces each of `stdinFds` with a new pipe, until the run ends. `sendWriteEnd` has the host open the other end. */
export function replaceStdinWithPipe(stdinFds: number[], sendWriteEnd: (fd: number) => void): void {
  callKernelOrThrow("pipe2", CONTROL_ADDRESS + Offset.Scratch, 0);
  const readFd = controlWords[Offset.Scratch >> 2] as number;
  const writeFd = controlWords[(Offset.Scratch >> 2) + 1] as number;
  for (let index = 0; index < stdinFds.length; index++) callKernelOrThrow("dup3", readFd, stdinFds[index]);
  callKernel("close", readFd);
  sendWriteEnd(writeFd);
  callKernel("close", writeFd);
}
