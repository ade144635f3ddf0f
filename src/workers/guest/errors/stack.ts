/** Makes stack traces match Deno's: positions in the original source, and none of the guest's frames. */
import { redefineProperty } from "../intercept.ts";
import { exec, getWeak, lastIndexOf, NativeError, setWeak, slice, startsWith } from "../primordials.ts";
import { apply, getOwnPropertyDescriptor, isObject, type PropertyBag } from "../runtime.ts";
import { formatPosition, mapPosition, type SourcePosition } from "./positions.ts";

export interface StackFrame {
  /** The frame as a stack trace prints it after `at `. */
  text: string;
  functionName: string | null;
  position: SourcePosition | undefined;
  /** It is in Deno's own code. */
  isInternal: boolean;
}

const { captureStackTrace } = Error;
const { set: setProperty } = Reflect;
const NativeProxy = Proxy;
/** Enough to get past the frames of the guest and of Deno to those of their caller. */
const CAPTURED_FRAME_COUNT = 16;
/** The position of the call of `eval` or `Function`, in a frame of the code that it created. */
const EVAL_ORIGIN = /\((file:\S+):(\d+):(\d+)\)(?=\)*, <anonymous>)/;
const framesByError = new WeakMap<object, StackFrame[]>();

/** What a script has assigned to `Error.prepareStackTrace`. */
let scriptFormatter: unknown;
let isCapturingCallSites = false;
let probeState: "idle" | "started" | "reentered" = "idle";

export function installStackFormatter(): void {
  redefineProperty(Error, "prepareStackTrace", {
    get() {
      if (isCapturingCallSites) return returnCallSites;
      return isFormattingStack() ? formatStack : scriptFormatter;
    },
    set(value) {
      scriptFormatter = value;
    },
    configurable: true,
  });
}

/** Returns the current call stack, the innermost call first. It is empty if a script has made that impossible. */
export function captureCallSites(): NodeJS.CallSite[] {
  isCapturingCallSites = true;
  try {
    const callSites = captureStack(CAPTURED_FRAME_COUNT);
    return isObject(callSites) ? (callSites as unknown as NodeJS.CallSite[]) : [];
  } finally {
    isCapturingCallSites = false;
  }
}

/** Returns the frames of an error whose `stack` has been read, unless that was assigned first. */
export function getStackFrames(error: object): StackFrame[] {
  return getWeak(framesByError, error) ?? [];
}

export function withStackTraceLimit(frameCount: number, operation: () => void): void {
  const descriptor = getOwnPropertyDescriptor(NativeError, "stackTraceLimit");
  if (descriptor?.writable) setProperty(NativeError, "stackTraceLimit", frameCount);
  try {
    operation();
  } finally {
    if (descriptor?.writable) setProperty(NativeError, "stackTraceLimit", descriptor.value);
  }
}

/** Returns the first line of a stack trace: the error's name and message. */
export function formatErrorHeader(error: unknown): string {
  const { name = "Error", message = "" } = isObject(error) ? error : { name: undefined, message: undefined };
  return name !== "" && message !== "" ? `${name}: ${message}` : `${name}${message}`;
}

function returnCallSites(_error: Error, callSites: NodeJS.CallSite[]): NodeJS.CallSite[] {
  return callSites;
}

/**
 * Distinguishes Deno's read of `prepareStackTrace` from a script's. V8 never calls Deno again while it is formatting a
 * stack, so a new stack re-enters this function only when the reader is a script.
 */
function isFormattingStack(): boolean {
  if (probeState !== "idle") {
    probeState = "reentered";
    return false;
  }
  const savedFormatter = scriptFormatter;
  scriptFormatter = undefined;
  probeState = "started";
  try {
    captureStack(0);
    return probeState === "started";
  } finally {
    probeState = "idle";
    scriptFormatter = savedFormatter;
  }
}

function captureStack(frameCount: number): unknown {
  const target: PropertyBag = { __proto__: null };
  withStackTraceLimit(frameCount, () => captureStackTrace(target));
  return target.stack;
}

function formatStack(error: Error, allCallSites: NodeJS.CallSite[]): unknown {
  const callSites = removeGuestCallSites(allCallSites);
  const frames: StackFrame[] = [];
  for (let index = 0; index < callSites.length; index++)
    frames[index] = createFrame(callSites[index] as NodeJS.CallSite);
  setWeak(framesByError, error, frames);
  if (typeof scriptFormatter === "function") {
    for (let index = 0; index < callSites.length; index++) {
      callSites[index] = createMappedCallSite(callSites[index] as NodeJS.CallSite, frames[index] as StackFrame);
    }
    return apply(scriptFormatter, NativeError, [error, callSites]);
  }
  let stack = formatErrorHeader(error);
  for (let index = 0; index < frames.length; index++) stack += `\n    at ${frames[index]?.text}`;
  return stack;
}

/** Also removes the calls by which the guest loads a module or runs microtasks, and their synchronous callers. */
function removeGuestCallSites(allCallSites: NodeJS.CallSite[]): NodeJS.CallSite[] {
  const callSites: NodeJS.CallSite[] = [];
  let isBelowEntry = false;
  for (let index = 0; index < allCallSites.length; index++) {
    const callSite = allCallSites[index] as NodeJS.CallSite;
    if (callSite.getScriptNameOrSourceURL() !== guestUrl) {
      if (!isBelowEntry || callSite.isAsync()) callSites[callSites.length] = callSite;
    } else if (!isBelowEntry && index > 0 && isScriptEntry(allCallSites[index - 1] as NodeJS.CallSite)) {
      callSites.length--;
      isBelowEntry = true;
    } else if (callSite.getFunctionName() === "#importDynamically") isBelowEntry = true;
  }
  return callSites;
}

function isScriptEntry(callSite: NodeJS.CallSite): boolean {
  return (
    callSite.getScriptNameOrSourceURL() === "ext:deno_node/vm.js" || callSite.getFunctionName() === "runMicrotasks"
  );
}

function createFrame(callSite: NodeJS.CallSite): StackFrame {
  const url = callSite.getScriptNameOrSourceURL() ?? "";
  const line = callSite.getLineNumber();
  const column = callSite.getColumnNumber();
  const position = url !== "" && line !== null && column !== null ? mapPosition({ url, line, column }) : undefined;
  let text = callSite.toString();
  const location = `${callSite.getFileName()}:${line}:${column}`;
  const locationStart = lastIndexOf(text, location);
  if (position && locationStart >= 0) {
    text = slice(text, 0, locationStart) + formatPosition(position) + slice(text, locationStart + location.length);
  }
  const origin = callSite.isEval() ? exec(EVAL_ORIGIN, text) : null;
  if (origin) {
    const mapped = mapPosition({ url: origin[1] as string, line: +`${origin[2]}`, column: +`${origin[3]}` });
    text = `${slice(text, 0, origin.index)}(${formatPosition(mapped)})${slice(text, origin.index + origin[0].length)}`;
  }
  const isInternal = startsWith(url, "ext:") || startsWith(url, "node:");
  return { text, functionName: callSite.getFunctionName(), position, isInternal };
}

function createMappedCallSite(callSite: NodeJS.CallSite, { text, position }: StackFrame): NodeJS.CallSite {
  const overrides: PropertyBag = {
    __proto__: null,
    getLineNumber: () => position?.line ?? callSite.getLineNumber(),
    getColumnNumber: () => position?.column ?? callSite.getColumnNumber(),
    toString: () => text,
  };
  const getMember = (_target: unknown, key: PropertyKey): unknown => {
    const member = overrides[key] ?? (callSite as unknown as PropertyBag)[key];
    return typeof member === "function" ? (...args: unknown[]) => apply(member, callSite, args) : member;
  };
  return new NativeProxy(callSite, { __proto__: null, get: getMember } as ProxyHandler<NodeJS.CallSite>);
}
