import { type ErrorCode, PedelecError } from "../core/errors.ts";

const ERRORS_BY_ERRNO: Record<string, readonly [code: ErrorCode, problem: string]> = {
  ENOENT: ["WORKSPACE_FILE_NOT_FOUND", "does not exist in the Workspace"],
  ENOTDIR: ["WORKSPACE_PATH_INVALID", "has a file where a directory is required"],
  EISDIR: ["WORKSPACE_PATH_INVALID", "is a directory"],
  ENXIO: ["WORKSPACE_PATH_INVALID", "is not a regular file"],
  ENAMETOOLONG: ["WORKSPACE_PATH_INVALID", "is too long"],
  ELOOP: ["WORKSPACE_ACCESS_DENIED", "contains a symlink that does not resolve to a path inside the Workspace"],
};

export function createPathError(code: ErrorCode, path: string, problem: string, cause?: unknown): PedelecError {
  return new PedelecError(code, `${JSON.stringify(path)} ${problem}.`, { details: { path }, cause });
}

/** Returns the errno name of a failed system call, such as `ENOENT`. */
export function getErrnoName(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? "";
}

/** Creates the error that a system call would give, for a condition detected here. `ELOOP` means a symlink. */
export function createSystemError(code: "ELOOP" | "ENOTDIR" | "EISDIR" | "ENXIO"): NodeJS.ErrnoException {
  return Object.assign(new Error(code), { code });
}

/** Reports a system error with the caller's `path`, because the original message names a file descriptor. */
export function translateSystemError(error: unknown, path: string): PedelecError {
  if (error instanceof PedelecError) return error;
  const errno = getErrnoName(error);
  const [code, problem] = ERRORS_BY_ERRNO[errno] ?? [
    "WORKSPACE_ACCESS_DENIED",
    `was refused by the file system (${errno || (error as Error).message})`,
  ];
  return createPathError(code, path, problem, error);
}
