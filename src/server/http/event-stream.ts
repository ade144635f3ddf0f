import type { IncomingMessage, ServerResponse } from "node:http";
import { decodeRunOutput, OutputDecoder } from "../../core/output-decoder.ts";
import type { OutputStream, RunHooks, RunOutcome } from "../../core/run.ts";
import { startEventStream, writeEventText } from "./responses.ts";

/** Below the 60 s idle timeout of common proxies. */
const KEEP_ALIVE_INTERVAL_MS = 15_000;

export function acceptsEventStream({ headers }: IncomingMessage): boolean {
  return /(?:^|,)\s*text\/event-stream\s*(?:,|$|;(?!\s*q=0(?:\.0*)?\s*(?:,|$)))/i.test(headers.accept ?? "");
}

/** Starts the event stream if necessary, and writes `text` unless the client has earlier events to read. */
export function writeOptionalEvent(response: ServerResponse, text: string): void {
  // A write would reset the timeout for a client that has stopped reading.
  if (response.writableLength > 0) return;
  if (!response.headersSent) startEventStream(response);
  writeEventText(response, text);
}

/** Writes a comment periodically, until the returned timer is cleared. */
export function startKeepAlive(response: ServerResponse): NodeJS.Timeout {
  return setInterval(() => writeOptionalEvent(response, ":\n\n"), KEEP_ALIVE_INTERVAL_MS);
}

/**
 * Sends a run's output as `stdout` and `stderr` events. The stream opens only when the script starts, so that a request
 * which is rejected before then gets its own HTTP status.
 */
export async function streamOutput(
  response: ServerResponse,
  startRun: (hooks: RunHooks) => Promise<RunOutcome>,
): Promise<RunOutcome> {
  let keepAliveTimer: NodeJS.Timeout | undefined;
  const openStream = (): void => {
    if (response.headersSent) return;
    startEventStream(response);
    keepAliveTimer = startKeepAlive(response);
  };
  const createDecoder = (stream: OutputStream): OutputDecoder =>
    new OutputDecoder((text) => {
      openStream();
      // As JSON, because an event's data cannot contain a carriage return.
      writeEventText(response, `event: ${stream}\ndata: ${JSON.stringify(text)}\n\n`);
    });
  try {
    const decoders = { stdout: createDecoder("stdout"), stderr: createDecoder("stderr") };
    const outcome = await decodeRunOutput(decoders, (onOutput) => startRun({ onStart: openStream, onOutput }));
    openStream();
    return outcome;
  } finally {
    clearInterval(keepAliveTimer);
  }
}
