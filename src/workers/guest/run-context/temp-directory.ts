/** A run's private temporary directory. It is created on first use, inside its worker's, and the host removes it. */
import { reportRunInputRead } from "../run-identity.ts";
import { getWorkerDirectory, setTempDirectory } from "../sandbox/path-validation.ts";

const { mkdirSync } = Deno;
let runSequence = 0;
let directoryPath: string | undefined;

/** A `reuse` instance keeps the directory that it first used. */
export function setRunSequence(sequence: number): void {
  runSequence = sequence;
}

/** Whether the directory may exist. */
export function isTempDirectoryReserved(): boolean {
  return directoryPath !== undefined;
}

/** Returns the path without creating the directory, and lets the script access it. */
export function reserveTempDirectory(): string {
  reportRunInputRead();
  if (directoryPath === undefined) adoptTempDirectory(`${getWorkerDirectory()}/${runSequence}`);
  return directoryPath as string;
}

/** For a thread, which shares the directory of the run that started it. */
export function adoptTempDirectory(path: string): void {
  directoryPath = path;
  setTempDirectory(path);
}

export function createTempDirectory(): string {
  const path = reserveTempDirectory();
  mkdirSync(path, { __proto__: null, recursive: true, mode: 0o700 } as Deno.MkdirOptions);
  return path;
}
