import type { Writable } from "node:stream";
import type { PedelecError } from "../../core/errors.ts";
import type { WorkerTask } from "../../core/workers.ts";
import { MAX_OPEN_TOOL_CALLS, type ToolAnswer, type ToolCallMessage } from "../wire.ts";

/** Forwards a guest's tool calls to their tasks, and writes the responses to the guest. */
export class ToolCalls {
  readonly #responses: Writable;
  #pendingCount = 0;

  constructor(responses: Writable) {
    this.#responses = responses;
  }

  /** Returns false if the call violates the protocol. */
  accept({ id, name, args }: ToolCallMessage, task: WorkerTask | undefined): boolean {
    const isWellFormed = typeof id === "number" && typeof name === "string" && typeof args === "string";
    if (!task || !isWellFormed || this.#pendingCount === MAX_OPEN_TOOL_CALLS) return false;
    this.#pendingCount++;
    task.callTool(name, args).then(
      (value) => this.#sendResponse({ id, value }, task),
      ({ code, message }: PedelecError) => this.#sendResponse({ id, error: { code, message } }, task),
    );
    return true;
  }

  #sendResponse(response: ToolAnswer, { hooks }: WorkerTask): void {
    // A call stays pending until its response is flushed, which bounds the buffer for a guest that never reads.
    const hasCapacity = this.#responses.write(`${JSON.stringify(response)}\n`, () => {
      if (hasCapacity) return;
      this.#pendingCount--;
      hooks.onToolBacklog?.(this.#responses.writableLength);
    });
    if (hasCapacity) this.#pendingCount--;
    else hooks.onToolBacklog?.(this.#responses.writableLength);
  }
}
