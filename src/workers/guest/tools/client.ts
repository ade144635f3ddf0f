/** The client behind `pedelec:tools`. A Full Access run uses it too, so it depends on nothing of Deno's internals. */
import { MAX_OPEN_TOOL_CALLS, TOOLS_FD, type ToolAnswer, type ToolCallMessage } from "../../wire.ts";
import {
  createDictionary,
  defineDataProperty,
  indexOf,
  NativeError,
  NativePromise,
  parseJson,
  slice,
  stringifyJson,
  uncurryThis,
} from "../primordials.ts";

export type CallTool = (name: string, args?: unknown) => Promise<unknown>;
export type PostCall = (call: Omit<ToolCallMessage, "sequence">) => void;

interface PendingCall {
  name: string;
  args: string;
  resolve(answer: ToolAnswer): void;
}

const { read } = process.getBuiltinModule("fs");
const ByteArray = Uint8Array;
const decode = uncurryThis(TextDecoder.prototype.decode);
const STREAMING = { __proto__: null, stream: true };
const READ_BUFFER_BYTES = 65_536;
const MAX_ARGS_CHARACTERS = 16 * 2 ** 20;

export class ToolClient {
  /** The number of calls that were sent and are not answered yet. */
  openCallCount = 0;
  readonly #post: PostCall;
  /** By ID. Those above `#lastSentId` are queued behind the limit on open calls. */
  readonly #pendingCalls = createDictionary<PendingCall>();
  readonly #readBuffer = new ArrayBuffer(READ_BUFFER_BYTES);
  readonly #decoder = new TextDecoder();
  #partialLine = "";
  #isReading = false;
  #lastId = 0;
  #lastSentId = 0;

  constructor(post: PostCall) {
    this.#post = post;
  }

  async call(name: string, args: unknown): Promise<unknown> {
    if (typeof name !== "string")
      throw createToolError(
        "TOOL_NOT_FOUND",
        `callTool takes a tool's name as its first argument, but got ${typeof name}.`,
      );
    const text = stringifyJson(args) ?? "";
    if (text.length > MAX_ARGS_CHARACTERS) {
      throw createToolError(
        "MESSAGE_TOO_LARGE",
        `A tool takes at most 16 MiB of JSON, but got ${text.length} characters.`,
      );
    }
    const { value, error } = await new NativePromise<ToolAnswer>((resolve) => {
      this.#pendingCalls[++this.#lastId] = { name, args: text, resolve };
      this.#sendQueuedCalls();
    });
    if (error) throw createToolError(error.code, error.message);
    return value ? parseJson(value) : undefined;
  }

  #sendQueuedCalls(): void {
    while (this.#lastSentId < this.#lastId && this.openCallCount < MAX_OPEN_TOOL_CALLS / 2) {
      const id = ++this.#lastSentId;
      const { name, args } = this.#pendingCalls[id] as PendingCall;
      this.openCallCount++;
      this.#post({ type: "tool", id, name, args });
    }
    this.#readAnswers();
  }

  /** Reads only while a call is open, so that the event loop drains when none is. */
  #readAnswers(): void {
    if (this.#isReading || this.openCallCount === 0) return;
    this.#isReading = true;
    read(TOOLS_FD, new ByteArray(this.#readBuffer), 0, READ_BUFFER_BYTES, null, (error, byteCount) => {
      if (error || byteCount === 0)
        throw createToolError("CORE_RUNTIME_UNAVAILABLE", "The connection to the runtime has closed.");
      this.#isReading = false;
      const text = decode(this.#decoder, new ByteArray(this.#readBuffer, 0, byteCount), STREAMING);
      let start = 0;
      for (let end = indexOf(text, "\n"); end >= 0; end = indexOf(text, "\n", start)) {
        this.#resolveCall({ __proto__: null, ...parseJson(this.#partialLine + slice(text, start, end)) });
        this.#partialLine = "";
        start = end + 1;
      }
      this.#partialLine += slice(text, start);
      this.#sendQueuedCalls();
    });
  }

  #resolveCall(answer: ToolAnswer): void {
    const call = this.#pendingCalls[answer.id];
    if (!call) return;
    delete this.#pendingCalls[answer.id];
    this.openCallCount--;
    call.resolve(answer);
  }
}

export function createToolError(code: string, message: string): Error {
  const error = new NativeError(message);
  defineDataProperty(error, "name", "PedelecError");
  defineDataProperty(error, "code", code);
  return error;
}
