import type { Bounds } from "../../wire.ts";
import { getGuardedBuiltin, guardBuiltin } from "../builtins.ts";
import { adaptPropertyLazily, type Callable, redefineProperty } from "../intercept.ts";
import { fetchThroughHost, getFetchTransport, isHttpUrl } from "../network/fetch.ts";
import { slice } from "../primordials.ts";
import { installEnv } from "../run-context/env.ts";
import { installStdin } from "../run-context/stdin.ts";
import {
  apply,
  construct,
  getOwnPropertyDescriptor,
  getPrototypeOf,
  nodeProcess,
  type PropertyBag,
  uncurryThis,
} from "../runtime.ts";
import { guardDenoFiles } from "./deno-files.ts";
import { guardFileMetadata, guardFileTimestamps, guardHandleAdoption } from "./descriptors.ts";
import { createGuardedFunction } from "./guard.ts";
import { guardModule, guardNativeLoader, validateUrl } from "./native-loader.ts";
import { guardDebugSignal, guardInspector, guardTcpListen } from "./network.ts";
import { guardNodeFs, validateTarget, validateWrite } from "./node-files.ts";
import { guardCall, rejectWithError, throwError } from "./path-guards.ts";
import { setBounds } from "./path-validation.ts";
import { rewritePermissionErrors } from "./permission-errors.ts";
import { guardSqlite } from "./sqlite.ts";
import { exposeUserIdsToAccess, neutralizeOs, neutralizeProcess } from "./system-info.ts";
import { guardWasi } from "./wasi.ts";

interface RequestClass {
  Request: typeof Request;
  getUrl(request: Request): string;
}

/** These globals store data outside the Workspace, or expose an object that does. */
const WEB_STORAGE = ["localStorage", "sessionStorage", "Storage", "caches", "CacheStorage", "Cache"];

/** Guards, in the current thread, what Deno's permissions do not cover. */
export function installSandbox(bounds: Bounds): void {
  setBounds(bounds);
  exposeUserIdsToAccess(bounds);
  for (const name of WEB_STORAGE) delete (globalThis as PropertyBag)[name];
  // WebGPU loads the machine's graphics drivers and opens its devices without a permission check.
  redefineProperty(getPrototypeOf(navigator) as object, "gpu", { get: () => undefined });
  guardDenoFiles(bounds.kernelGuardsContents);
  const getRequestClass = captureRequestClass();
  adaptPropertyLazily<Callable>(globalThis, "fetch", (fetch) => createGuardedFetch(fetch, getRequestClass()));
  guardCall(nodeProcess, "chdir", validateTarget, throwError);
  installEnv();
  guardCall(nodeProcess, "loadEnvFile", (args) => validateTarget(applyDefaultPath(args, ".env")), throwError);
  neutralizeProcess(nodeProcess);
  guardDebugSignal();
  guardTcpListen();
  guardFileTimestamps();
  guardHandleAdoption();
  rewritePermissionErrors();
  guardBuiltin("fs", guardNodeFs);
  guardBuiltin("fs", guardFileMetadata);
  installStdin();
  guardBuiltin("inspector", guardInspector);
  guardBuiltin("inspector/promises", guardInspector);
  guardBuiltin("module", guardModule);
  guardBuiltin("os", neutralizeOs);
  guardBuiltin("sqlite", (sqlite) => guardSqlite(sqlite, bounds.kernelGuardsWrites));
  guardBuiltin("v8", (v8) => guardCall(v8, "writeHeapSnapshot", validateSnapshotPath, throwError));
  guardBuiltin("wasi", guardWasi);
  guardNativeLoader(getGuardedBuiltin);
}

/** Captures `Request` when it is first loaded, before any script can modify it. */
function captureRequestClass(): () => RequestClass {
  let trusted: RequestClass;
  adaptPropertyLazily<typeof Request>(globalThis, "Request", (Request) => {
    trusted = { Request, getUrl: uncurryThis(getOwnPropertyDescriptor(Request.prototype, "url")?.get as () => string) };
    return Request;
  });
  const loadRequest = getOwnPropertyDescriptor(globalThis, "Request")?.get as () => unknown;
  return () => {
    loadRequest();
    return trusted;
  };
}

function createGuardedFetch(fetch: Callable, { Request, getUrl }: RequestClass): Callable {
  return createGuardedFunction(fetch, (_, self, args) => {
    try {
      const request = construct(Request, args);
      if (slice(getUrl(request), 0, 5) === "file:") validateUrl(getUrl(request));
      const transport = isHttpUrl(getUrl(request)) ? getFetchTransport() : undefined;
      return transport ? fetchThroughHost(transport, request) : apply(fetch, self, [request]);
    } catch (error) {
      return rejectWithError(error);
    }
  });
}

/** Without a path, the snapshot is written to the working directory. */
function validateSnapshotPath(args: unknown[]): void {
  validateWrite(applyDefaultPath(args, "."));
}

function applyDefaultPath(args: unknown[], path: string): unknown[] {
  return args.length > 0 && args[0] != null ? args : [path];
}
