import type { SessionStatus } from "../core/threads.ts";
import type { TurnInfo } from "../core/tool-handler.ts";

/** The fields of a listener's context that are constant for one Session handle. */
export interface SessionIdentity {
  sessionId: string;
  /** The provider's preset name or command, or "" if the Session has no provider. */
  provider: string;
  /** The Thread's creation time, in milliseconds since the Unix epoch. */
  sessionCreatedAt: number;
}

/** The last argument of a Session's listeners. The turn's fields are present only while a turn is in progress. */
export interface PedelecEventContext extends SessionIdentity, Partial<TurnInfo> {
  /** The time at which this process received the event, in milliseconds since the Unix epoch. */
  eventReceivedAt: number;
  /** The time at which the listeners were called. It equals `eventReceivedAt`, since events are not queued. */
  eventEmittedAt: number;
  /** Always `"core"`, since the runtime reports every event and the client predicts none. */
  source: "core" | "sdk";
}

export type ChatEventContext = PedelecEventContext & TurnInfo & { type: "chat_message" };
export type ChatDeltaEventContext = PedelecEventContext & TurnInfo & { type: "chat_delta" };
export type ErrorEventContext = PedelecEventContext & { type: "error" | "sdk_error" };
export type EndedEventContext = PedelecEventContext & { type: "ended" | "sdk_ended" };
export type StatusEventContext = PedelecEventContext & {
  type: "status_changed" | "sdk_status_changed";
  status: SessionStatus;
  previousStatus: SessionStatus;
};

export function createEventContext(identity: SessionIdentity, turn?: TurnInfo): PedelecEventContext {
  const now = Date.now();
  return { ...identity, ...turn, eventReceivedAt: now, eventEmittedAt: now, source: "core" };
}
