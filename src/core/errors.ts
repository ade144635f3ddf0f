/** All error codes. They are the same on every transport. */
export const ERROR_CODES = [
  "INVALID_INPUT",
  "DENO_ARGS_INVALID",
  "DENO_ENTRYPOINT_INVALID",
  "DENO_EXECUTION_TIMEOUT",
  "DENO_EXECUTION_CANCELLED",
  "DENO_EXECUTION_MEMORY_LIMIT",
  "DENO_EXECUTION_CPU_LIMIT",
  "DENO_EXECUTION_WRITE_LIMIT",
  "DENO_RUNTIME_UNAVAILABLE",
  "CORE_RUNTIME_UNAVAILABLE",
  "QUEUE_FULL",
  "QUEUE_TIMEOUT",
  "RUN_LOST",
  "RUN_NOT_FOUND",
  "IDEMPOTENCY_CONFLICT",
  "SCRIPT_FAILED",
  "TYPE_CHECK_FAILED",
  "MODULE_PREPARATION_FAILED",
  "THREAD_NOT_FOUND",
  "THREAD_ENDED",
  "SESSION_BUSY",
  "PROVIDER_FAILED",
  "PROVIDER_RETRYING",
  "TURN_INTERRUPTED",
  "WORKSPACE_NOT_FOUND",
  "WORKSPACE_PATH_INVALID",
  "WORKSPACE_ACCESS_DENIED",
  "WORKSPACE_FILE_NOT_FOUND",
  "TOOL_NOT_FOUND",
  "TOOL_ARGS_INVALID",
  "TOOL_TIMEOUT",
  "TOOL_HANDLER_ERROR",
  "UNAUTHORIZED",
  "MESSAGE_TOO_LARGE",
] as const;

/** The machine-readable cause of a `PedelecError`. */
export type ErrorCode = (typeof ERROR_CODES)[number];

/** JSON data about a failure. For a run that was stopped, it includes the output up to that point. */
export type ErrorDetails = Record<string, unknown>;

/** The JSON form of a `PedelecError`. */
export interface ErrorData {
  code: ErrorCode;
  message: string;
  details?: ErrorDetails;
}

/**
 * The only error class of this package. Distinguish failures by `code`, never by `message`.
 *
 * @example
 * ```ts
 * try {
 *   await workspace.run("for (;;);", { timeoutMs: 1000 });
 * } catch (error) {
 *   if (!(error instanceof PedelecError) || error.code !== "DENO_EXECUTION_TIMEOUT") throw error;
 *   console.log(error.details?.stdout);
 * }
 * ```
 */
export class PedelecError extends Error {
  override readonly name = "PedelecError";
  readonly code: ErrorCode;
  readonly details?: ErrorDetails;

  constructor(code: ErrorCode, message: string, options: { details?: ErrorDetails; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.details = options.details;
  }

  toJSON(): ErrorData {
    return { code: this.code, message: this.message, details: this.details };
  }
}

export function deserializeError({ code, message, details }: ErrorData): PedelecError {
  return new PedelecError(code, message, { details });
}

export function createRuntimeClosedError(): PedelecError {
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", "The runtime is closed.");
}
