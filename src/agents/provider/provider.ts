import { PedelecError } from "../../core/errors.ts";
import type { Conversation } from "./conversation.ts";
import type { ProviderOptions } from "./options.ts";

/** A Thread's provider. It starts on first use, and again after it has died or been closed. One turn at a time. */
export class ProviderSession {
  readonly #options: ProviderOptions;
  #conversation: Conversation | undefined;
  #closeCount = 0;

  constructor(options: ProviderOptions) {
    this.#options = options;
  }

  /** Starts the provider and opens its session, without sending a prompt. */
  async prepare(): Promise<void> {
    await (await this.#getConversation()).open();
  }

  /**
   * Resolves when the turn ends. Rejects with `signal.reason` if `signal` cancels the turn, and otherwise with
   * `PROVIDER_FAILED`, also when `close` interrupts it.
   */
  async sendText(text: string, signal: AbortSignal = new AbortController().signal): Promise<void> {
    await (await this.#getConversation()).runTurn(text, signal);
  }

  /** Resolves when the provider's process group has exited. */
  async close(): Promise<void> {
    this.#closeCount++;
    await this.#conversation?.stop("was stopped");
  }

  async #getConversation(): Promise<Conversation> {
    const closeCount = this.#closeCount;
    try {
      const { Conversation } = await import("./conversation.ts");
      if (closeCount !== this.#closeCount) throw new Error("it was stopped");
      if (!this.#conversation || this.#conversation.isClosed) this.#conversation = new Conversation(this.#options);
      return this.#conversation;
    } catch (cause) {
      if (cause instanceof PedelecError) throw cause;
      throw new PedelecError("PROVIDER_FAILED", `The provider could not start: ${(cause as Error).message}`, { cause });
    }
  }
}
