/** Formats a thrown value as Deno does when that ends its process. */
import { includes, indexOf, replaceAll, slice, startsWith, uncurryThis } from "../primordials.ts";
import { core, isObject } from "../runtime.ts";
import { formatSourceExcerpt } from "./positions.ts";
import { formatErrorHeader, getStackFrames, type StackFrame } from "./stack.ts";

const { isArray } = Array;
const isInPrototypeChain = uncurryThis(Object.prototype.isPrototypeOf);
const { prototype: errorPrototype } = Error;
const { prototype: aggregateErrorPrototype } = AggregateError;
const MAX_DEPTH = 64;
/** Deno's own functions that it omits from the outermost error's frames, as it does `__node_internal_*`. */
const HIDDEN_FUNCTION_NAMES = ["eventLoopTick", "denoErrorToNodeError", "__drainNextTickAndMacrotasks"];

export function formatThrown(thrown: unknown): string {
  try {
    return formatChain(thrown, [], true);
  } catch {
    // A getter of the error has thrown.
    return "Error";
  }
}

/** Formats an error and its causes. `ancestors` are the AggregateErrors that contain it. */
function formatChain(thrown: unknown, ancestors: unknown[], isOutermost: boolean): string {
  const chain = [thrown];
  let circularTarget: unknown;
  for (let error = thrown; isError(error) && chain.length < MAX_DEPTH; error = chain[chain.length - 1]) {
    const { cause } = error;
    if (cause === undefined) break;
    if (includes(chain, cause)) {
      circularTarget = cause;
      break;
    }
    chain[chain.length] = cause;
  }
  let text = "";
  for (let index = 0; index < chain.length; index++) {
    const value = chain[index];
    if (index > 0) text += "\nCaused by: ";
    if (!isError(value)) text += slice(core.destructureError(value).exceptionMessage, "Uncaught ".length);
    else {
      text += formatErrorHeader(value) + (value === circularTarget ? " <ref *1>" : "");
      text += formatAggregatedErrors(value, ancestors) + formatFrames(value, isOutermost && index === 0);
    }
  }
  return circularTarget ? `${text}\nCaused by: [Circular *1]` : text;
}

function formatAggregatedErrors(error: Error, ancestors: unknown[]): string {
  if (!isInPrototypeChain(aggregateErrorPrototype, error) || includes(ancestors, error)) return "";
  const { errors } = error as AggregateError;
  if (!isArray(errors) || ancestors.length >= MAX_DEPTH) return "";
  ancestors[ancestors.length] = error;
  let text = "";
  for (let index = 0; index < errors.length; index++) text += `\n${formatChain(errors[index], ancestors, false)}`;
  ancestors.length--;
  return replaceAll(text, "\n", "\n    ");
}

function formatFrames(error: Error, isOutermost: boolean): string {
  const { stack } = error;
  const frames = getStackFrames(error);
  if (frames.length === 0) {
    const isCustom = typeof stack === "string" && stack !== formatErrorHeader(error) && indexOf(stack, "\n") >= 0;
    return isCustom ? slice(stack, indexOf(stack, "\n")) : "";
  }
  let excerpt: string | undefined;
  let text = "";
  for (let index = 0; index < frames.length; index++) {
    const frame = frames[index] as StackFrame;
    if (isOutermost && !frame.isInternal && frame.position) excerpt ??= formatSourceExcerpt(frame.position);
    if (!isOutermost || !isHidden(frame)) text += `\n    at ${frame.text}`;
  }
  return (excerpt ?? "") + text;
}

function isHidden({ isInternal, functionName }: StackFrame): boolean {
  if (!isInternal || functionName === null) return false;
  return startsWith(functionName, "__node_internal_") || includes(HIDDEN_FUNCTION_NAMES, functionName);
}

function isError(value: unknown): value is Error {
  return core.isNativeError(value) || (isObject(value) && isInPrototypeChain(errorPrototype, value));
}
