/** Passes a checkpoint file from the fork server to a fork, which can open nothing outside its Workspace. */
import { CONTROL_ADDRESS, callKernel, controlWords, Offset, writeAddress } from "../checkpoint/native.ts";

const MESSAGE = Offset.Scratch;
const IO_VECTOR = MESSAGE + 64;
const RIGHTS = MESSAGE + 96;
const RIGHTS_BYTES = 20;
const SOL_SOCKET = 1;
const SCM_RIGHTS = 1;
/** `MSG_DONTWAIT | MSG_NOSIGNAL`: a fork that does not read must not block the server. */
const NON_BLOCKING = 0x4040;

export function sendFile(socket: number, fd: number): boolean {
  prepareMessage(fd);
  return callKernel("sendmsg", socket, CONTROL_ADDRESS + MESSAGE, NON_BLOCKING) === 1;
}

/** Returns a new descriptor, or -1. */
export function receiveFile(socket: number): number {
  prepareMessage(-1);
  const byteCount = callKernel("recvmsg", socket, CONTROL_ADDRESS + MESSAGE, NON_BLOCKING);
  return byteCount === 1 ? (controlWords[(RIGHTS + 16) >> 2] as number) : -1;
}

/** Fills a `struct msghdr` for one byte of data and one descriptor. */
function prepareMessage(fd: number): void {
  for (let offset = 0; offset < 56; offset += 8) writeAddress(MESSAGE + offset, 0);
  writeAddress(MESSAGE + 16, CONTROL_ADDRESS + IO_VECTOR);
  writeAddress(MESSAGE + 24, 1);
  writeAddress(MESSAGE + 32, CONTROL_ADDRESS + RIGHTS);
  writeAddress(MESSAGE + 40, RIGHTS_BYTES);
  writeAddress(IO_VECTOR, CONTROL_ADDRESS + IO_VECTOR + 16);
  writeAddress(IO_VECTOR + 8, 1);
  writeAddress(RIGHTS, RIGHTS_BYTES);
  controlWords[(RIGHTS + 8) >> 2] = SOL_SOCKET;
  controlWords[(RIGHTS + 12) >> 2] = SCM_RIGHTS;
  controlWords[(RIGHTS + 16) >> 2] = fd;
}
