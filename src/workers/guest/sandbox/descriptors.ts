/** Guards the calls that take a file descriptor, which neither Deno's permissions nor Landlock check. */
import { CHANNEL_FD, CLAIM_TOKENS_FD, FETCH_FD, TOOLS_FD } from "../../wire.ts";
import type { Callable } from "../intercept.ts";
import { exec } from "../primordials.ts";
import { connectStdin } from "../run-context/stdin.ts";
import { apply, getOwnPropertyDescriptor, ownKeys, type PropertyBag } from "../runtime.ts";
import { createGuardedClass, guardBefore, guardMethod } from "./guard.ts";
import { getHandleBinding } from "./network.ts";
import { passErrorToCallback } from "./node-files.ts";
import { type ArgumentValidator, guardCall, rejectWithError, throwError } from "./path-guards.ts";
import { hasProtectedPaths, isReadOnly } from "./path-validation.ts";

const { NotCapable } = Deno.errors;
const UV_EBADF = -9;
const METADATA_METHODS: PropertyBag = { __proto__: null, fchmod: true, fchown: true, futimes: true };
/** No process has this descriptor, so `node:fs` fails as it would under `deno run`. */
const UNUSED_FD = 2 ** 30;
const TAKES_DESCRIPTOR =
  /^(?:f[a-z]+|close|read|readv|write|writev|(?:read|write|append)File|truncate)(?:Sync|Promise)?$/;

/** Hides the guest's own descriptors from `node:fs`. */
export function guardDescriptors(fs: PropertyBag, hasTools: boolean): void {
  const names = ownKeys(fs);
  for (let index = 0; index < names.length; index++) {
    const name = names[index] as string;
    if (typeof name !== "string" || !exec(TAKES_DESCRIPTOR, name) || !getOwnPropertyDescriptor(fs, name)?.value)
      continue;
    guardBefore(fs, name, (args) => {
      if (
        args[0] === CHANNEL_FD ||
        args[0] === CLAIM_TOKENS_FD ||
        args[0] === FETCH_FD ||
        (hasTools && args[0] === TOOLS_FD)
      )
        args[0] = UNUSED_FD;
      else if (args[0] === 0) connectStdin();
    });
  }
}

/** Without a permission check, `node:fs` changes the mode, owner and timestamps of any open file. */
export function guardFileMetadata(fs: PropertyBag): void {
  const validate: ArgumentValidator = (args) => {
    if (isReadOnly()) throw new NotCapable("Requires write access to change an open file's attributes");
    validateUnprotected();
    // Without memfd_create, stdin is the machine's /dev/null.
    if (args[0] === 0) throw new NotCapable("Requires write access to stdin, which is outside the Workspace");
  };
  for (const name in METADATA_METHODS) {
    guardCall(fs, name, validate, passErrorToCallback);
    guardCall(fs, `${name}Sync`, validate, throwError);
  }
}

export function guardFileTimestamps(): void {
  guardCall(Deno.FsFile.prototype, "utime", validateUnprotected, rejectWithError);
  guardCall(Deno.FsFile.prototype, "utimeSync", validateUnprotected, throwError);
}

/** A descriptor has no path to validate, and one that is open only for reading suffices to change attributes. */
function validateUnprotected(): void {
  if (!hasProtectedPaths()) return;
  throw new NotCapable(
    "Changing an open file's attributes is refused in a Workspace that contains the runtime's installation or config file. Pass its path instead",
  );
}

/** A native handle can adopt any descriptor by number, such as the channel to the host or a SQLite journal. */
export function guardHandleAdoption(): void {
  for (const className of ["TCP", "Pipe", "UDP"]) {
    guardMethod(getHandleBinding(className)[className]?.prototype, "open", (original, self, args) =>
      args.length > 0 && prepareStandardDescriptor(args[0]) ? apply(original, self, args) : UV_EBADF,
    );
  }
  const ttyBinding = getHandleBinding("TTY");
  ttyBinding.TTY = createGuardedClass(ttyBinding.TTY as Callable, (args) =>
    args.length > 1 ? [prepareStandardDescriptor(args[0]) ? args[0] : UNUSED_FD, args[1]] : [UNUSED_FD],
  );
}

/** Returns whether a handle may adopt `fd`. */
function prepareStandardDescriptor(fd: unknown): boolean {
  if (fd === 0) connectStdin();
  return fd === 0 || fd === 1 || fd === 2;
}
