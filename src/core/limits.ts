export const MIB: number = 1024 * 1024;

export const DEFAULT_LIMITS = { timeoutMs: 60_000, maxOutputBytes: MIB, maxMemoryMb: 1024, maxWriteMb: 1024 } as const;

export const LIMIT_NAMES = ["timeoutMs", "maxOutputBytes", "maxMemoryMb", "cpuTimeoutMs", "maxWriteMb"] as const;

export const DEFAULT_DRAIN_MS = 30_000;

/** The maximum size of a script, in UTF-8. */
export const MAX_SCRIPT_BYTES: number = 16 * MIB;

/** The maximum size of a file that is read or uploaded, and of the input of a `call`. */
export const MAX_FILE_BYTES: number = 100 * MIB;

/** The maximum size of one chunk of a forwarded stdin. */
export const MAX_STDIN_CHUNK_BYTES: number = MIB;

/** The maximum number of characters in a Workspace-relative path. */
export const MAX_PATH_LENGTH = 4096;

/** The maximum total size of the paths in a listing, and in a run's `changes`. Empty files count toward no other limit. */
export const MAX_PATH_LIST_BYTES: number = 100 * MIB;
/** About 24.8 days. `setTimeout` fires immediately for a longer delay, so longer delays are clamped to this. */
export const MAX_DELAY_MS: number = 2 ** 31 - 1;

/** Output is returned as a string, and V8's maximum string length is just under 512 MiB. */
export const MAX_OUTPUT_BYTES: number = 500 * MIB;

/** 1 TiB. A higher limit is clamped to this, so that its value in bytes is a safe integer. */
export const MAX_MEMORY_MB: number = 1024 * 1024;

/** 1 PiB, clamped to for the same reason. */
export const MAX_WRITE_MB: number = 1024 ** 3;

/** The maximum size of a string that has no limit of its own, such as a name, a path or a description. */
export const MAX_STRING_BYTES: number = MIB;

/** The maximum length of a list that has no limit of its own, such as tools or modules. */
export const MAX_LIST_LENGTH = 4096;

/** The maximum number of a run's `args`, and their total size. Both are above what Linux passes to a process. */
export const MAX_ARG_COUNT = 200_000;
export const MAX_ARGS_BYTES: number = 4 * MIB;

/** The maximum size of a Session's guidance, tools and module descriptions together, as JSON. */
export const MAX_SESSION_BYTES: number = 4 * MIB;

/** The maximum size of a tool's arguments and of its result, as JSON. */
export const MAX_TOOL_ARGS_BYTES: number = 16 * MIB;
export const MAX_TOOL_RESULT_BYTES: number = 32 * MIB;

/** JSON text up to this length travels as a string inside a message, which costs less than separate bytes. */
export const MAX_INLINE_JSON_LENGTH = 65_536;
