import ivm from "isolated-vm";
import Piscina from "piscina";
import type { PeerOptions } from "../adapters/types.ts";
import { createHostFiles } from "../host-files.ts";
import { createScriptProgram } from "../script-program.ts";

export interface IsolateOptions {
  hasIsolatePerCall: boolean;
  /** Whether contexts start from a heap snapshot in which the bundle is already evaluated. */
  hasSnapshot: boolean;
}

const MEMORY_LIMIT_MB = 512;
/** A call has settled when the synchronous call into the isolate returns, since that drains the microtask queue. */
const CALL_SOURCE = `globalThis.result = undefined;
Promise.resolve(main($0, $1, $2)).then((value) => { result = value; }, (error) => { globalThis.failure = String(error); });`;

const options: PeerOptions & IsolateOptions = Piscina.workerData;
const { bundle, sampleInput, isReused, hasIsolatePerCall, hasSnapshot } = options;
const hostFiles = createHostFiles(options.workspace);
const callbacks = [new ivm.Callback(hostFiles.readFile), new ivm.Callback(hostFiles.writeFile)];
const bundleSource = bundle && `var main = ${bundle};`;

/** The warm-up call runs in a separate context: the snapshot keeps its bytecode, but none of its state. */
const snapshot =
  bundleSource && hasSnapshot
    ? ivm.Isolate.createSnapshot([{ code: bundleSource }], `main(${JSON.stringify(sampleInput)}).catch(() => {});`)
    : undefined;
let cachedData: ivm.ExternalCopy<ArrayBuffer> | undefined;

/** An isolate, and the compiled bundle if there is no snapshot. */
class Sandbox implements Disposable {
  readonly #isolate = new ivm.Isolate({ snapshot, memoryLimit: MEMORY_LIMIT_MB });
  readonly #script: ivm.Script | undefined;

  constructor() {
    if (!bundleSource || snapshot) return;
    const script = this.#isolate.compileScriptSync(bundleSource, { cachedData, produceCachedData: !cachedData });
    cachedData ??= (script as ivm.CachedDataResult).cachedData;
    this.#script = script;
  }

  createContext(): ivm.Context {
    const context = this.#isolate.createContextSync();
    this.#script?.runSync(context);
    return context;
  }

  runInNewContext(request: string): string {
    const context = this.createContext();
    try {
      return runInContext(context, request);
    } finally {
      context.release();
    }
  }

  [Symbol.dispose](): void {
    this.#isolate.dispose();
  }
}

function runInContext(context: ivm.Context, request: string): string {
  if (!bundle) return context.evalClosureSync(`return ${createScriptProgram(request)}("", $0);`, callbacks);
  context.evalClosureSync(CALL_SOURCE, [request, ...callbacks]);
  return readResult(context.global);
}

function readResult(global: ivm.Reference): string {
  const result: string | undefined = global.getSync("result");
  if (result === undefined) throw new Error(global.getSync("failure") ?? "The call's promise did not settle.");
  return result;
}

function createHandler(): (request: string) => string {
  if (hasIsolatePerCall) {
    return (request) => {
      using sandbox = new Sandbox();
      return sandbox.runInNewContext(request);
    };
  }
  const sandbox = new Sandbox();
  if (!isReused) return (request) => sandbox.runInNewContext(request);
  const context = sandbox.createContext();
  if (!bundle) return (request) => runInContext(context, request);
  const call: ivm.Reference = context.evalClosureSync(
    `const [, readFile, writeFile] = arguments;
const call = ($0, $1, $2) => { ${CALL_SOURCE} };
return (input) => call(input, readFile, writeFile);`,
    [undefined, ...callbacks],
    { result: { reference: true } },
  );
  const { global } = context;
  return (request) => {
    call.applySync(undefined, [request]);
    return readResult(global);
  };
}

export default createHandler();
