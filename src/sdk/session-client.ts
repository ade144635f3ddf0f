import { deserializeError, type PedelecError } from "../core/errors.ts";
import type { PedelecSessionUsage } from "../core/provider.ts";
import type { RunRecord } from "../core/run.ts";
import type { SessionStatus, ThreadClient, ThreadEvent } from "../core/threads.ts";
import type { TurnInfo } from "../core/tool-handler.ts";
import {
  type ChatDeltaEventContext,
  type ChatEventContext,
  createEventContext,
  type EndedEventContext,
  type ErrorEventContext,
  type SessionIdentity,
  type StatusEventContext,
} from "./event-context.ts";
import { catchListenerErrors } from "./listeners.ts";
import type { ResumeOptions } from "./session-input.ts";
import type { SessionTools } from "./session-tools.ts";

/** The listeners of one kind of event. */
class ListenerSet<Arguments extends unknown[]> {
  readonly #name: string;
  readonly #listeners = new Set<(...args: Arguments) => void>();

  constructor(name: string) {
    this.#name = name;
  }

  add(listener: (...args: Arguments) => unknown): () => void {
    const wrapper = catchListenerErrors(listener, `${this.#name}'s listener`);
    this.#listeners.add(wrapper);
    return () => void this.#listeners.delete(wrapper);
  }

  emit(...args: Arguments): void {
    for (const listener of [...this.#listeners]) listener(...args);
  }
}

/** The Service's view of a Session: the receiver of its events, tool calls and permission requests. */
export class SessionClient implements ThreadClient {
  readonly chat: ListenerSet<[string, ChatEventContext]> = new ListenerSet("onChat");
  readonly chatDelta: ListenerSet<[string, ChatDeltaEventContext]> = new ListenerSet("onChatDelta");
  readonly status: ListenerSet<[SessionStatus, StatusEventContext]> = new ListenerSet("onStatus");
  readonly error: ListenerSet<[PedelecError, ErrorEventContext]> = new ListenerSet("onError");
  readonly ended: ListenerSet<[EndedEventContext]> = new ListenerSet("onEnded");
  readonly run: ListenerSet<[RunRecord]> = new ListenerSet("onRun");
  readonly tools: readonly string[];
  readonly callTool: ThreadClient["callTool"];
  readonly askPermission: ThreadClient["askPermission"];
  /** The most recently reported status. */
  lastStatus: SessionStatus | undefined;
  readonly usage: PedelecSessionUsage = {};
  readonly #identity: SessionIdentity;

  constructor(identity: SessionIdentity, tools: SessionTools, { onPermission }: ResumeOptions) {
    this.#identity = identity;
    this.tools = tools.inlineNames;
    this.callTool = tools.callTool;
    this.askPermission =
      onPermission &&
      (async (request) => {
        try {
          return (await onPermission(request)) === true;
        } catch (error) {
          console.error("pedelec-runtime: onPermission failed, so the request was refused:", error);
          return false;
        }
      });
  }

  onEvent(event: ThreadEvent & { turn?: TurnInfo }): void {
    if (event.type === "run") {
      this.run.emit(event.record);
      return;
    }
    const context = createEventContext(this.#identity, event.turn);
    switch (event.type) {
      case "status": {
        const { status } = event;
        // Before the first status is known, the handle has no listeners.
        const previousStatus = this.lastStatus ?? status;
        this.lastStatus = status;
        Object.assign(this.usage, event.usage);
        this.status.emit(status, { ...context, type: "status_changed", status, previousStatus });
        break;
      }
      case "error":
        this.error.emit(deserializeError(event.error), { ...context, type: "error" });
        break;
      case "ended":
        this.ended.emit({ ...context, type: "ended" });
        break;
      case "chat":
        this.chat.emit(event.text, { ...context, type: "chat_message" } as ChatEventContext);
        break;
      case "chatDelta":
        this.chatDelta.emit(event.text, { ...context, type: "chat_delta" } as ChatDeltaEventContext);
    }
  }
}
