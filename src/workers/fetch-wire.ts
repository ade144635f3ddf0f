/**
 * The protocol for `fetch`. Host and guest both import this file, so it uses neither Node nor Deno.
 *
 * An exchange is one HTTP request and its response, so each redirect starts another. The guest sends commands on the
 * channel, and the host sends binary frames on `FETCH_FD`. That socket may still hold frames of an earlier run, or part
 * of one, so the host writes the run's token before the run's first frame.
 */

/** The guest queues further exchanges of a run. */
export const MAX_OPEN_EXCHANGES = 32;
/** The response bytes that the host sends before it needs a `credit` command. */
export const RESPONSE_WINDOW_BYTES = 2 ** 19;
/** The maximum size of a `body` or `data` field, before base64 encoding. */
export const MAX_UPLOAD_CHUNK_BYTES = 2 ** 18;

/** A frame starts with its exchange's ID (f64), its payload's length (u32) and its kind (u8), all little-endian. */
export const FETCH_FRAME_HEADER_BYTES = 13;

export const FrameKind = {
  /** The JSON of a `ResponseHead`. */
  Head: 0,
  Data: 1,
  /** Closes the exchange. */
  End: 2,
  /** The JSON of a `FetchFailure`. It closes the exchange. */
  Failure: 3,
  /** Requests one `write` or `end` command. */
  UploadReady: 4,
} as const;

export const NULL_BODY_STATUSES: readonly number[] = [204, 205, 304];

export type HeaderList = [name: string, value: string][];

export interface ResponseHead {
  status: number;
  statusText: string;
  headers: HeaderList;
  /** The host has decompressed the body. */
  isDecoded: boolean;
}

export interface FetchFailure {
  /** `permission` is a `NotCapable`, `request` a `TypeError`, and `network` the cause of "fetch failed". */
  kind: "permission" | "request" | "network";
  message: string;
}

export interface OpenCommand {
  action: "open";
  id: number;
  method: string;
  url: string;
  /** The JSON of a `HeaderList`. */
  headers: string;
  /** A redirect has led to another origin, so no secret is substituted. */
  isCrossOrigin: boolean;
  /** The whole body, in base64. */
  body?: string;
  /** The body follows in `write` commands. */
  hasBodyStream?: boolean;
  /** The length of that stream, if it is known. */
  contentLength?: number;
}

export type FetchCommand =
  | OpenCommand
  | { action: "write"; id: number; data: string }
  | { action: "credit"; id: number; byteCount: number }
  | { action: "end" | "cancel"; id: number };

/** `token` is the job's `fetchToken`, so a script cannot use the permissions of a job that is pipelined behind it. */
export interface FetchMessage {
  type: "fetch";
  token: string;
  command: FetchCommand;
}
