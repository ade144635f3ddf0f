import { statfsSync } from "node:fs";
import { dirname } from "node:path";
import { PedelecError } from "../core/errors.ts";
import type { RunOutcome } from "../core/run.ts";

const SQLITE_FULL = 13;

/** Converts a failure of SQLite or of the file system. */
export function toStoreError(cause: unknown, directory: string): PedelecError {
  if (cause instanceof PedelecError) return cause;
  const { code, errcode, message } = cause as NodeJS.ErrnoException & { errcode?: number };
  const subject = `The run store in ${JSON.stringify(directory)}`;
  if (errcode === SQLITE_FULL || code === "ENOSPC" || code === "EDQUOT" || isDiskFull(dirname(directory))) {
    const problem = `${subject} cannot be written, because its disk is full. Free some space, and try again.`;
    return new PedelecError("CORE_RUNTIME_UNAVAILABLE", problem, { cause, details: { diskFull: true } });
  }
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${subject} cannot be used (${message}).`, { cause });
}

/** Not `writeError`'s code, whose HTTP status 503 would make clients repeat a run that has executed. */
export function createUnrecordedRunError(outcome: RunOutcome, writeError: PedelecError): PedelecError {
  const { runId, exitCode, stdout, stderr } = outcome;
  const message = `The run executed, but its record could not be committed. ${writeError.message}`;
  return new PedelecError("RUN_LOST", message, { details: { ...writeError.details, runId, exitCode, stdout, stderr } });
}

/** SQLite reports a full disk as a generic I/O error when it opens a file, or extends its shared memory. */
function isDiskFull(path: string): boolean {
  try {
    const { blocks, bavail } = statfsSync(path);
    return blocks > 0 && bavail === 0;
  } catch {
    return false;
  }
}
