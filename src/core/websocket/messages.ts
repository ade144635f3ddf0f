import { type ErrorData, PedelecError } from "../errors.ts";
import type { OutputStream, RunRecord } from "../run.ts";
import type { MethodName } from "../service-methods.ts";
import type { PermissionRequest, ThreadEvent } from "../threads.ts";
import type { ToolCallContext } from "../tool-handler.ts";

export const SOCKET_PATH = "/v1/ws";
export const SOCKET_VERSION = 1;

/** The service sends the pings, because browsers throttle the timers of a background tab. */
export const HEARTBEAT_INTERVAL_MS = 10_000;
/** Either side disconnects beyond this count. Counting intervals, not time, tolerates its own event loop pausing. */
export const MAX_MISSED_HEARTBEATS = 4;

export interface CallMessage {
  type: "call";
  id: number;
  method: MethodName;
  /** The JSON arguments, by parameter index. An object, because a JSON array would turn `undefined` into `null`. */
  args: Record<number, unknown>;
  /** The `bytes` argument. For a run, the JSON text of a large `input`. */
  bytes?: Uint8Array;
  /** Whether the caller's signal is already aborted. Absent if the caller has no signal. */
  aborted?: boolean;
  /** Requests a `start` message. */
  start?: boolean;
  /** Requests `output` messages. */
  output?: boolean;
  /** The client answers `readStdin` messages. */
  stdin?: boolean;
}

/** A position in the run event log. `journal` identifies the log, which is new after each restart. */
export interface RunCursor {
  journal: string;
  position: number;
}

export type ClientMessage =
  /** With `binaryValues`, the JSON text of a `call`'s large value comes as the `bytes` of its `result`. */
  | { type: "hello"; version: number; token: string; binaryValues?: boolean }
  | CallMessage
  | { type: "cancel" | "unwatch" | "ack"; id: number }
  /** The response to `readStdin`: the next chunk, which is empty at the end. */
  | { type: "stdin"; id: number; bytes: Uint8Array }
  | { type: "watchRuns"; id: number; bookmark?: RunCursor }
  /** The response is the Thread's status. */
  | { type: "attach"; id: number; threadId: string; tools: readonly string[]; asks: boolean }
  /** The response to a `tool` or `permission` request. */
  | { type: "answer"; id: number; value?: unknown; failure?: string; argumentProblems?: readonly string[] }
  | { type: "cancelAll" | "pong" };

export type ServerMessage =
  | { type: "ready" | "ping" }
  /** The last message of a connection. */
  | { type: "refused"; error: ErrorData }
  | { type: "result"; id: number; value?: unknown; bytes?: Uint8Array }
  | { type: "error"; id: number; error: ErrorData }
  /** A module cache miss: the call had no effect, and must be resent with the module's code. */
  | { type: "miss"; id: number }
  | { type: "start"; id: number }
  | { type: "readStdin"; id: number }
  /** With `ack`, the run waits until the client has consumed these bytes and sent an `ack`. */
  | { type: "output"; id: number; stream: OutputStream; bytes: Uint8Array; ack?: boolean }
  /** A chunk of a stream's text, which is too long for the `result` or `error` that follows. */
  | { type: "piece"; id: number; stream: OutputStream; text: string }
  | { type: "watching"; id: number; bookmark: RunCursor }
  | { type: "record"; id: number; record: RunRecord; position: number }
  | { type: "event"; id: number; event: ThreadEvent }
  /**
   * `attachment` is the id of an `attach`, or of the `call` of a run that has tools. The server sets `argsJson`, which
   * the client receives as `args`.
   */
  | {
      type: "tool";
      id: number;
      attachment: number;
      name: string;
      args?: unknown;
      argsJson?: string;
      context: ToolCallContext;
    }
  | { type: "permission"; id: number; attachment: number; request: PermissionRequest }
  /** Aborts a `tool` request. */
  | { type: "abandon"; id: number };

export function createMalformedFrameError(reason: string): PedelecError {
  return new PedelecError("INVALID_INPUT", `Malformed frame: ${reason}.`);
}
