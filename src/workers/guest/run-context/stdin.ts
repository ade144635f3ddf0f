/**
 * Connects descriptor 0 to the run's input when the script first uses it. A command line's own stdin is therefore
 * consumed only by a script that reads it.
 */
import { guardBuiltin } from "../builtins.ts";
import { type Callable, redefineProperty } from "../intercept.ts";
import { enqueueMicrotask, NativePromise, promiseThen } from "../primordials.ts";
import { reportRunInputRead } from "../run-identity.ts";
import { apply, getOwnPropertyDescriptor, getPrototypeOf, loadBuiltin, type PropertyBag } from "../runtime.ts";
import { guardBefore, guardMethod } from "../sandbox/guard.ts";

const STDIN_PATH = "/dev/stdin";
const { readFile, readFileSync } = loadBuiltin("fs") as { readFile: Callable; readFileSync: Callable };
const { stdin } = Deno;
const ByteArray = Uint8Array;
let connect: (() => void) | undefined;

export function setStdinConnector(connector: () => void): void {
  connect = connector;
}

/** Must precede each use of descriptor 0. */
export function connectStdin(): void {
  reportRunInputRead();
  const connector = connect;
  connect = undefined;
  connector?.();
}

/** It must follow the path guards, which refuse `/dev/stdin`. */
export function installStdin(): void {
  const prototype = getPrototypeOf(stdin) as object;
  for (const name of ["read", "readSync", "close"]) guardBefore(prototype, name, connectStdin);
  const getReadable = getOwnPropertyDescriptor(prototype, "readable")?.get as Callable;
  redefineProperty(prototype, "readable", {
    get() {
      connectStdin();
      return apply(getReadable, this, []);
    },
  });
  redirectStdinPath(Deno, "readTextFileSync", () => readFileSync(0, "utf8"));
  redirectStdinPath(Deno, "readTextFile", () => readToEnd("utf8"));
  redirectStdinPath(Deno, "readFileSync", () => copyBytes(readFileSync(0)));
  redirectStdinPath(Deno, "readFile", () => promiseThen(readToEnd(undefined), copyBytes));
  guardBuiltin("fs", (fs) => {
    redirectStdinPath(fs, "readFileSync", (args) => readFileSync(0, args[1]));
    redirectStdinPath(fs, "readFile", (args) => readFile(0, args[1], args[2]));
    redirectStdinPath(fs.promises as PropertyBag, "readFile", (args) => readToEnd(args[1]));
    redirectStdinPath(fs, "openSync", () => 0);
    redirectStdinPath(fs, "open", (args) => enqueueMicrotask(() => (args[args.length - 1] as Callable)(null, 0)));
  });
}

function redirectStdinPath(owner: object, name: string, substitute: (args: unknown[]) => unknown): void {
  guardMethod(owner, name, (original, self, args) => {
    if (args.length === 0 || args[0] !== STDIN_PATH) return apply(original, self, args);
    connectStdin();
    return substitute(args);
  });
}

function readToEnd(options: unknown): Promise<unknown> {
  return new NativePromise((resolve, reject) =>
    readFile(0, options, (error: unknown, data: unknown) => (error ? reject(error) : resolve(data))),
  );
}

function copyBytes(buffer: unknown): Uint8Array {
  return new ByteArray(buffer as Uint8Array);
}
