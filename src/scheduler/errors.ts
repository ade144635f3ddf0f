import { PedelecError } from "../core/errors.ts";

/** Logs an exception instead of propagating it into code that serves other runs. */
export function callAndReport<Argument>(callback: (argument: Argument) => void, argument?: Argument): void {
  try {
    callback(argument as Argument);
  } catch (error) {
    console.error("pedelec-runtime: unexpected error in the scheduler:", error);
  }
}

/** Converts an exception from one run's dispatch or result to the error that the run rejects with. */
export function toRunError(cause: unknown): PedelecError {
  if (cause instanceof PedelecError) return cause;
  const detail = cause instanceof Error ? cause.message : String(cause);
  // V8 throws a RangeError for a string or buffer that exceeds its maximum length.
  return cause instanceof RangeError
    ? new PedelecError("MESSAGE_TOO_LARGE", `The run or its result is too large to encode: ${detail}`, { cause })
    : new PedelecError("DENO_RUNTIME_UNAVAILABLE", `The run failed in the host: ${detail}`, { cause });
}
