import { PedelecError } from "../core/errors.ts";
import type { ProviderOptions } from "./provider/options.ts";
import type { ProviderSession } from "./provider/provider.ts";

type TurnState = "idle" | "running" | "error";

interface ActiveTurn {
  interruption: AbortController;
  settled: PromiseWithResolvers<void>;
}

/** Runs a Thread's conversation turns, one at a time. The provider starts with the first, and again after a failure. */
export class TurnRunner {
  readonly #onChange: () => void;
  #state: TurnState = "idle";
  #provider: ProviderSession | undefined;
  /** Aborted and replaced by `close`. Its reason is the error of the operations that were in progress. */
  #lifetime = new AbortController();
  #activeTurn: ActiveTurn | undefined;
  #preparation: Promise<void> | undefined;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  get state(): TurnState {
    return this.#state;
  }

  /** Starts the provider. Concurrent calls share the result, and a turn may start meanwhile. */
  async prepare(options: ProviderOptions): Promise<void> {
    this.#assertNoActiveTurn();
    this.#preparation ??= this.#startProvider(options);
    await this.#preparation;
  }

  async send(text: string, options: ProviderOptions): Promise<void> {
    this.#assertNoActiveTurn();
    const { signal: lifetime } = this.#lifetime;
    const turn: ActiveTurn = { interruption: new AbortController(), settled: Promise.withResolvers() };
    const { signal } = turn.interruption;
    this.#setState("running", turn);
    try {
      await (await this.#getProvider(options)).sendText(text, signal);
      lifetime.throwIfAborted();
      this.#setState("idle");
    } catch (cause) {
      lifetime.throwIfAborted();
      if (!signal.aborted) throw this.#reportFailure(cause, options);
      this.#setState("idle");
      throw signal.reason;
    } finally {
      turn.settled.resolve();
    }
  }

  /** Cancels the active turn, which rejects with `TURN_INTERRUPTED`. Resolves when it has settled. */
  async interrupt(): Promise<void> {
    const turn = this.#activeTurn;
    turn?.interruption.abort(new PedelecError("TURN_INTERRUPTED", "The turn was interrupted by session.stop()."));
    await turn?.settled.promise;
  }

  /** Stops the provider. An active turn or preparation rejects with `reason`. */
  async close(reason: PedelecError): Promise<void> {
    const provider = this.#provider;
    const turn = this.#activeTurn;
    this.#provider = undefined;
    this.#preparation = undefined;
    this.#lifetime.abort(reason);
    this.#lifetime = new AbortController();
    this.#setState("idle");
    await provider?.close();
    // The turn may still be writing the conversation's record.
    await turn?.settled.promise;
  }

  async #startProvider(options: ProviderOptions): Promise<void> {
    const { signal: lifetime } = this.#lifetime;
    try {
      await (await this.#getProvider(options)).prepare();
      lifetime.throwIfAborted();
      if (!this.#activeTurn) this.#setState("idle");
    } catch (cause) {
      lifetime.throwIfAborted();
      // A turn that started meanwhile reports the same failure.
      throw this.#activeTurn ? cause : this.#reportFailure(cause, options);
    } finally {
      if (!lifetime.aborted) this.#preparation = undefined;
    }
  }

  async #getProvider(options: ProviderOptions): Promise<ProviderSession> {
    const { signal: lifetime } = this.#lifetime;
    const { ProviderSession } = await import("./provider/provider.ts");
    lifetime.throwIfAborted();
    this.#provider ??= new ProviderSession(options);
    return this.#provider;
  }

  #reportFailure(cause: unknown, { onEvent }: ProviderOptions): PedelecError {
    const error =
      cause instanceof PedelecError
        ? cause
        : new PedelecError("PROVIDER_FAILED", `The provider failed: ${cause}`, { cause });
    this.#setState("error");
    onEvent({ type: "error", error: error.toJSON() });
    return error;
  }

  #assertNoActiveTurn(): void {
    if (!this.#activeTurn) return;
    const message = "The Agent is still working on the last text. Wait for that sendText to settle, or call stop().";
    throw new PedelecError("SESSION_BUSY", message);
  }

  #setState(state: TurnState, turn?: ActiveTurn): void {
    this.#state = state;
    this.#activeTurn = turn;
    this.#onChange();
  }
}
