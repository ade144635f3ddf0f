// Node only: code that a browser loads must not import this file.
// An `import` of `node:util` would evaluate all of its lazy exports at startup.
const log = process.getBuiltinModule("node:util").debuglog("pedelec");

/**
 * Writes one `util.format` line to stderr. It is `undefined` unless the process started with `NODE_DEBUG=pedelec`, so
 * `trace?.(...)` does not evaluate its arguments otherwise. Never pass a script, a token or a Thread's id.
 *
 * @example
 * trace?.("worker %d exited with code %d", pid, exitCode);
 */
export const trace: ((format: string, ...values: unknown[]) => void) | undefined = log.enabled ? log : undefined;
