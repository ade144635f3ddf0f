import type { RunHooks } from "./run.ts";
import type { Service } from "./service.ts";

/** The request-response methods of a Service. The excluded ones are subscriptions, and shutdown. */
export type MethodName = Exclude<keyof Service, "onRun" | "attachThread" | "close">;
export type ServiceMethods = Pick<Service, MethodName>;
export type MethodArguments<Name extends MethodName> = Parameters<Service[Name]>;
export type MethodResult<Name extends MethodName> = ReturnType<Service[Name]>;

/** How a transport carries an argument. `hooks` and `signal` stay in the caller's process, and are proxied. */
export type ParameterKind = "json" | "bytes" | "hooks" | "signal";

type KindOf<Parameter> = Parameter extends Uint8Array
  ? "bytes"
  : Parameter extends AbortSignal
    ? "signal"
    : string extends keyof Parameter
      ? "json"
      : keyof RunHooks extends keyof Parameter
        ? "hooks"
        : "json";

type KindsOf<Arguments> = { readonly [Index in keyof Arguments]-?: KindOf<Required<Arguments>[Index]> };

/**
 * The kind of each parameter of each method, from which transports encode and decode calls. The type is derived from
 * `Service`, so a missing method, a missing parameter or a wrong kind does not compile. Validation, authorization and
 * handlers are in `service/methods.ts`, because browsers load this file.
 */
export const METHOD_PARAMETERS: { readonly [Name in MethodName]: KindsOf<MethodArguments<Name>> } = {
  run: ["json", "hooks"],
  runInThread: ["json", "hooks"],
  submit: ["json"],
  getRun: ["json", "json", "signal"],
  listRuns: ["json"],
  cancelRun: ["json"],
  getUsage: ["json"],
  openWorkspace: ["json"],
  list: ["json", "json"],
  statFile: ["json"],
  readFile: ["json"],
  uploadFile: ["json", "bytes"],
  deleteFile: ["json"],
  stats: ["json"],
  createToken: ["json"],
  revokeToken: ["json"],
  createThread: ["json"],
  getThread: ["json"],
  listThreads: [],
  endThread: ["json"],
  resumeThread: ["json"],
  setThreadSecrets: ["json", "json"],
  deleteThread: ["json"],
  sendText: ["json", "json"],
  prepareThread: ["json"],
  stopTurn: ["json"],
  listProviders: [],
  moduleTypes: ["json", "json"],
  callTool: ["json", "json", "json", "signal"],
};

export function isRunMethod(name: MethodName): boolean {
  return name === "run" || name === "runInThread";
}

/** Whether the first argument may have an `input`, which travels as bytes if it is large. */
export function takesRunInput(name: MethodName): boolean {
  return isRunMethod(name) || name === "submit";
}

export const METHOD_NAMES = Object.keys(METHOD_PARAMETERS) as readonly MethodName[];

export type MethodDispatcher = <Name extends MethodName>(name: Name, args: MethodArguments<Name>) => Promise<unknown>;

/** Implements every method by calling `dispatch` with all arguments. An exception becomes a rejection. */
export function createServiceMethods(dispatch: MethodDispatcher): ServiceMethods {
  const methods: Partial<Record<MethodName, unknown>> = {};
  for (const name of METHOD_NAMES) {
    // Not `async`, which would cost every run a promise and three microtasks.
    methods[name] = (...args: MethodArguments<MethodName>): Promise<unknown> => {
      try {
        return dispatch(name, args);
      } catch (error) {
        return Promise.reject(error);
      }
    };
  }
  return methods as ServiceMethods;
}

export function invokeMethod<Name extends MethodName>(
  service: Pick<ServiceMethods, Name>,
  name: Name,
  args: readonly unknown[],
): MethodResult<Name> {
  return Reflect.apply(service[name], service, args);
}
