import { PedelecError } from "../../core/errors.ts";
import type { MethodArguments, MethodName } from "../../core/service-methods.ts";
import { validateObject } from "../../core/validators.ts";

/** What a read-only token may call: a method as it is, or with `options.readOnly` set. Any other method is denied. */
const READ_ONLY_ACCESS: { readonly [Name in MethodName]?: "allowed" | "readOnlyRun" } = {
  run: "readOnlyRun",
  runInThread: "readOnlyRun",
  submit: "readOnlyRun",
  getRun: "allowed",
  listRuns: "allowed",
  getUsage: "allowed",
  openWorkspace: "allowed",
  list: "allowed",
  statFile: "allowed",
  readFile: "allowed",
  stats: "allowed",
  createToken: "allowed",
  revokeToken: "allowed",
  getThread: "allowed",
  listThreads: "allowed",
  listProviders: "allowed",
  moduleTypes: "allowed",
  // A read-only run in the Thread can call the same tools.
  callTool: "allowed",
};

/** Returns the arguments with which a read-only token calls the method `name`, or throws `UNAUTHORIZED`. */
export function restrictToReadOnly<Name extends MethodName>(
  name: Name,
  args: MethodArguments<Name>,
): MethodArguments<Name> {
  const access = READ_ONLY_ACCESS[name];
  if (access === undefined) throw createReadOnlyError(`call ${name}`);
  if (access === "allowed") return args;
  const [untrustedRequest, ...otherArgs] = args as unknown[];
  const request = validateObject(untrustedRequest, "request");
  const options = { ...validateObject(request.options ?? {}, "options"), readOnly: true };
  return [{ ...request, options }, ...otherArgs] as MethodArguments<Name>;
}

export function createReadOnlyError(action: string): PedelecError {
  return new PedelecError("UNAUTHORIZED", `A read-only token cannot ${action}.`);
}
