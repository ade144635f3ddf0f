/** Replaces Deno's advice to pass `--allow-*` flags, which a script's author cannot do, with the Sandbox's own rule. */

import { exec } from "../primordials.ts";
import { construct, setPrototypeOf } from "../runtime.ts";
import { isReadOnly } from "./path-validation.ts";

const BaseError = Error;
const FLAG_ADVICE = /^(Requires .*), run again with the --allow-(\w+) flag$/s;
const SYMLINK_ADVICE = /^(\S+) requires unscoped --allow-read and --allow-write permissions;/;
const SUBPROCESS_ADVICE = /^Requires --allow-run permissions /;

/** By the name of Deno's permission. */
const EXPLANATIONS: Record<string, string | undefined> = {
  __proto__: null as never,
  all: "the Sandbox allows access only to files in the Workspace",
  env: "the Sandbox hides the host's environment",
  ffi: "the Sandbox allows no native code",
  import: "the Sandbox allows no remote imports; provide the package as a Runtime Module",
  net: "the Sandbox has no network access other than fetch to the hosts in allowNet",
  read: "the Sandbox allows reading only inside the Workspace",
  run: "the Sandbox allows no subprocesses",
  sys: "the Sandbox hides system information",
  write: "the Sandbox allows writing only inside the Workspace",
};

/**
 * Deno builds each permission error with `new NotCapable(message)`, whichever API failed. That constructor's `super`
 * call goes to the class's prototype, so replacing it changes the message and keeps the class, properties and stack.
 */
export function rewritePermissionErrors(): void {
  function SandboxError(message: unknown, options: unknown): Error {
    return construct(BaseError, [typeof message === "string" ? rewriteMessage(message) : message, options], new.target);
  }
  setPrototypeOf(SandboxError, BaseError);
  setPrototypeOf(Deno.errors.NotCapable, SandboxError);
}

function rewriteMessage(message: string): string {
  const flagMatch = exec(FLAG_ADVICE, message);
  if (flagMatch) return `${flagMatch[1]}, but ${explainPermission(flagMatch[2] as string)}`;
  const symlinkMatch = exec(SYMLINK_ADVICE, message);
  if (symlinkMatch) return `${symlinkMatch[1]} is refused: the Sandbox allows no new symlinks`;
  return exec(SUBPROCESS_ADVICE, message) ? `Requires run access, but ${explainPermission("run")}` : message;
}

function explainPermission(name: string): string {
  if (name === "write" && isReadOnly()) return "this run has the readOnly option";
  return EXPLANATIONS[name] ?? "the Sandbox does not grant it";
}
