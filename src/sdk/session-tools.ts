import type { ThreadClient, ThreadService, ToolSpec } from "../core/threads.ts";
import type { ToolHandler } from "../core/tool-handler.ts";
import { createInvalidInputError, validateFunction } from "../core/validators.ts";
import { createEventContext, type SessionIdentity } from "./event-context.ts";
import { createToolContext, runHandler, type Tool, type ToolCallContext, type ToolDefinition } from "./tools.ts";

/** A handler for one tool. */
export type ToolSpecificHandler<Args = unknown, Result = unknown> = (
  args: Args,
  context: ToolCallContext,
) => Result | Promise<Result>;

/** A handler for the tools that have no other. */
export type FallbackToolHandler<Name extends string = string> = (
  toolName: Name,
  args: unknown,
  context: ToolCallContext,
) => unknown;

/** Wraps a handler, so that a disposer identifies its own registration even if one function is registered twice. */
interface Registration<Handler> {
  handler: Handler;
}

/** One Session handle's tool handlers. In order of precedence: named, inline in a definition, and the fallback. */
export class SessionTools {
  /** The tools that the handle's first attachment serves. */
  readonly inlineNames: readonly string[];
  readonly #service: ThreadService;
  readonly #identity: SessionIdentity;
  /** The tools that this handle can serve. */
  readonly #definitions = new Map<string, ToolDefinition>();
  readonly #namedHandlers = new Map<string, Registration<ToolSpecificHandler>>();
  #fallback: Registration<FallbackToolHandler> | undefined;
  /** Resolves to the disposer of the attachment that serves the other tools with a handler. */
  #attachment: Promise<(() => void) | undefined> = Promise.resolve(undefined);

  constructor(
    service: ThreadService,
    identity: SessionIdentity,
    specs: readonly ToolSpec[],
    definitions: readonly ToolDefinition[],
  ) {
    this.#service = service;
    this.#identity = identity;
    this.inlineNames = definitions.filter(({ handler }) => handler).map(({ name }) => name);
    // A Standard Schema exists only in a definition, and nothing else would enforce it.
    for (const spec of specs)
      if (!spec.standardSchemas && !spec.providedByService) this.#definitions.set(spec.name, spec);
    for (const definition of definitions) this.#definitions.set(definition.name, definition);
  }

  readonly callTool: ToolHandler = async (name, args, signal, origin) => {
    const definition = this.#definitions.get(name) as ToolDefinition;
    const handler = this.#findHandler(definition);
    if (!handler) throw new Error("its handler was removed");
    const context = { ...createEventContext(this.#identity), ...createToolContext(name, signal, origin) };
    return runHandler({ ...definition, handler }, JSON.parse(args), context);
  };

  /** Replaces the named handler of `name`. Returns a disposer. */
  addNamedHandler(name: string, handler: ToolSpecificHandler): () => void {
    if (!this.#definitions.has(name)) {
      const names = [...this.#definitions.keys()].join(", ") || "none";
      const expected = `one of the Session's tools (${names}); pass a tool that has a Standard Schema to resumeSession first`;
      throw createInvalidInputError("toolName", expected, name);
    }
    validateFunction(handler, "onTool's handler");
    const registration = { handler };
    this.#namedHandlers.set(name, registration);
    this.#updateAttachment();
    return () => {
      if (this.#namedHandlers.get(name) !== registration) return;
      this.#namedHandlers.delete(name);
      this.#updateAttachment();
    };
  }

  /** Replaces the fallback handler. Returns a disposer. */
  addFallbackHandler(handler: FallbackToolHandler): () => void {
    validateFunction(handler, "onTool's handler");
    const registration = { handler };
    this.#fallback = registration;
    this.#updateAttachment();
    return () => {
      if (this.#fallback !== registration) return;
      this.#fallback = undefined;
      this.#updateAttachment();
    };
  }

  /** Removes the handlers that `onTool` added. */
  detach(): void {
    this.#namedHandlers.clear();
    this.#fallback = undefined;
    this.#updateAttachment();
  }

  #findHandler({ name, handler }: ToolDefinition): Tool["handler"] | undefined {
    const fallback = this.#fallback?.handler;
    const fallbackForTool: ToolSpecificHandler | undefined = fallback && ((...call) => fallback(name, ...call));
    return this.#namedHandlers.get(name)?.handler ?? handler ?? fallbackForTool;
  }

  /**
   * The Service routes a call to the newest attachment that names the tool, so a handle names only the tools that it has
   * handlers for. The request is sent synchronously, and therefore precedes the caller's next run or turn.
   */
  #updateAttachment(): void {
    const tools = [...this.#definitions.values()]
      .filter((definition) => !definition.handler && this.#findHandler(definition))
      .map(({ name }) => name);
    const previous = this.#attachment;
    const client: ThreadClient = { tools, callTool: this.callTool, onEvent: () => {} };
    // It fails only if the Thread is deleted or the runtime is unavailable, which the next request reports.
    this.#attachment =
      tools.length > 0
        ? this.#service.attachThread(this.#identity.sessionId, client).catch(() => undefined)
        : Promise.resolve(undefined);
    // The previous attachment serves calls until this one is confirmed.
    void Promise.all([previous, this.#attachment]).then(([detachPrevious]) => detachPrevious?.());
  }
}
