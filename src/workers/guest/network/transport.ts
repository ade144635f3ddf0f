import type { FetchCommand } from "../../fetch-wire.ts";

export interface Frame {
  id: number;
  kind: number;
  /** It has an `ArrayBuffer` of its own. */
  payload: Uint8Array<ArrayBuffer>;
}

export type FrameListener = (frame: Frame) => void;

/** A thread's access to the host's exchanges. */
export interface FetchTransport {
  /** False if the current run has no `allowNet`. */
  readonly isEnabled: boolean;
  /** For an `open` command, `listener` receives the exchange's frames. */
  send(command: FetchCommand, listener?: FrameListener): void;
  /** Whether frames that are still due keep this thread's event loop alive. */
  setReferenced(isReferenced: boolean): void;
}
