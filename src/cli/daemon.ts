import { type Logger, levels, pino } from "pino";
import { MIB } from "../core/limits.ts";
import { createEnumValidator } from "../core/validators.ts";

/** A command that runs until it is signalled. */
export interface Daemon {
  /** Starts, and runs until `shutdownSignal` resolves. */
  run(shutdownSignal: Promise<unknown>): Promise<void>;
  /** Drains. Also called when `run` has failed. */
  close(): Promise<void>;
}

const validateLogLevel = createEnumValidator([...Object.keys(levels.values), "silent"]);

const MAX_UNWRITTEN_LOG_BYTES = MIB;
const LOG_FLUSH_TIMEOUT_MS = 1000;

/**
 * Logs JSON lines to stderr, and drops those that cannot be written: on a full disk, or to a pipe that is closed or not
 * being read. Pino's own destination would block the event loop to retry them.
 */
export function createLogger(): Logger {
  const level = validateLogLevel(process.env.PEDELEC_LOG || "info", "$PEDELEC_LOG");
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  const write = (line: string): void => {
    if (process.stderr.writableLength < MAX_UNWRITTEN_LOG_BYTES) process.stderr.write(line);
  };
  return pino({ level }, { write });
}

/** Runs until SIGTERM or SIGINT, and then drains. A second SIGINT ends the process at once. */
export async function runDaemon(log: Logger, daemon: Daemon): Promise<void> {
  try {
    // A wrapper such as npx repeats SIGTERM, which must not abort the drain.
    await daemon.run(new Promise((resolve) => process.on("SIGTERM", resolve).once("SIGINT", resolve)));
    log.info("draining");
  } finally {
    await daemon.close();
  }
  log.info("stopped");
  // A write to a pipe that is not being read would keep the process alive.
  if (process.stderr.writableLength > 0) setTimeout(() => process.exit(), LOG_FLUSH_TIMEOUT_MS).unref();
}
