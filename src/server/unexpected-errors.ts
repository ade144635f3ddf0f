import { PedelecError } from "../core/errors.ts";

/** Omits the error's message, which may quote a script, a token or a Thread's id. */
export interface UnexpectedErrorReport {
  transport: "http" | "websocket" | "agent" | "mcp";
  errorName?: string;
  /** A system error's code, such as `EMFILE`. */
  errorCode?: string;
  frames?: string[];
}

const listeners = new Set<(report: UnexpectedErrorReport) => void>();

/** Receives the unexpected errors of every transport in this process, instead of stderr. Returns a disposer. */
export function onUnexpectedError(listener: (report: UnexpectedErrorReport) => void): () => void {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** Returns a `PedelecError` unchanged. Any other error is logged, and replaced by one that is safe for a client. */
export function toClientError(error: unknown, transport: UnexpectedErrorReport["transport"]): PedelecError {
  if (error instanceof PedelecError) return error;
  const { name, code, stack } = Object(error) as NodeJS.ErrnoException;
  const frames = stack?.split("\n").filter((line) => line.startsWith("    at "));
  const report = { transport, errorName: name, errorCode: code, frames };
  if (listeners.size === 0) console.error("pedelec-runtime: request failed", report);
  for (const listener of listeners) listener(report);
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", "The service failed to handle the request. See its log.");
}
