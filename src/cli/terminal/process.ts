import { fstatSync, writeFileSync } from "node:fs";
import { Writable } from "node:stream";
import { PedelecError } from "../../core/errors.ts";
import type { OutputListener, OutputStream } from "../../core/run.ts";
import { OUTPUT_STREAMS, reportFailure } from "./output.ts";

const CANCELLING_SIGNALS: readonly NodeJS.Signals[] = ["SIGINT", "SIGTERM", "SIGHUP"];

/** Calls `cancel` if the process is signalled during `operation`. A repeat of the signal terminates the process. */
export async function cancelOnSignal<T>(cancel: () => void, operation: () => Promise<T>): Promise<T> {
  for (const name of CANCELLING_SIGNALS) process.once(name, cancel);
  try {
    return await operation();
  } finally {
    for (const name of CANCELLING_SIGNALS) process.off(name, cancel);
  }
}

const outputStreams = new Map<OutputStream, Writable>();

/**
 * Returns this process's stdout or stderr. A write error, even after the command has finished, turns exit code 0 into
 * a failure. Node.js flushes queued writes before it exits, so a command must not call `process.exit`.
 */
export function getOutputStream(name: OutputStream): Writable {
  return outputStreams.getOrInsertComputed(name, () => {
    const { fd } = process[name];
    const stream = fstatSync(fd).isFile() ? createFileStream(fd) : process[name];
    return stream
      .on("error", () => {})
      .once("error", (error) => process.once("exit", () => reportOutputFailure(name, error)));
  });
}

export function printLine(text: string): void {
  getOutputStream("stdout").write(`${text}\n`);
}

/** Prints tab-separated cells. One with a control character is quoted, so it cannot start a row or control a terminal. */
export function printRow(cells: readonly (string | number)[]): void {
  // JSON leaves DEL and the C1 controls unescaped.
  const escapeControl = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const quote = (text: string): string => JSON.stringify(text).replace(/\p{Cc}/gu, escapeControl);
  printLine(cells.map((cell) => (/\p{Cc}/u.test(`${cell}`) ? quote(`${cell}`) : cell)).join("\t"));
}

/** Writes a run's output to this process's own, with backpressure. `onError` is called if a write fails. */
export function createOutputWriter(onError: () => void): OutputListener {
  const pendingDrains = new Map<OutputStream, Promise<void>>();
  for (const name of OUTPUT_STREAMS) getOutputStream(name).on("error", onError);
  return (name, bytes) => {
    const stream = getOutputStream(name);
    if (stream.write(bytes)) return undefined;
    return pendingDrains.getOrInsertComputed(name, async () => {
      await new Promise((resolve) => stream.once("drain", resolve));
      pendingDrains.delete(name);
    });
  };
}

/** `process.stdout` ignores a short write to a file, as when the disk fills up. `writeFileSync` retries, and throws. */
function createFileStream(descriptor: number): Writable {
  return new Writable({
    write(chunk: Buffer, _encoding, callback) {
      try {
        writeFileSync(descriptor, chunk);
      } catch (error) {
        return callback(error as Error);
      }
      callback();
    },
  });
}

function reportOutputFailure(name: OutputStream, { message }: Error): void {
  process.exitCode ||= reportFailure(
    new PedelecError("DENO_EXECUTION_CANCELLED", `The output is incomplete: ${name} cannot be written (${message}).`),
  );
}
