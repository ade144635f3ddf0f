import type { Duplex } from "node:stream";
import { deserializeError, type ErrorData, PedelecError } from "../../core/errors.ts";
import { MAX_OUTPUT_BYTES } from "../../core/limits.ts";
import type { RunHooks, RunResult } from "../../core/run.ts";
import type { ThreadInfo } from "../../core/threads.ts";
import type { TraceContext } from "../../core/trace-context.ts";
import { prepareHome } from "../../workspace/home.ts";
import { createUnavailableError, dialLocal, dialRemote, REPORT_INSTRUCTION } from "./dial.ts";
import { AGENT_PROTOCOL_VERSION, type AgentRequest, encodeFrame, FrameReader } from "./frames.ts";
import { CLAIM_ALL_FILE, findClaimants, getClaimFileName, listServers } from "./registry.ts";

export interface ConnectionOptions {
  /** The state directory. Default: `$PEDELEC_HOME`, or else the platform's. */
  home?: string;
  /** The URL of a service to connect to instead of a local socket. Default: `$PEDELEC_URL`. */
  url?: string;
  /** The token for `url`. Default: `$PEDELEC_TOKEN`. */
  token?: string;
}

/** Either a `script`, as text or as a file's bytes, or the `path` of one from the Workspace's root. */
export interface AgentRun {
  script?: string | Uint8Array;
  path?: string;
  args?: readonly string[];
  check?: boolean;
  traceContext?: TraceContext;
}

type Hooks = Pick<RunHooks, "signal" | "onOutput" | "readStdin">;

const NOTIFY_TIMEOUT_MS = 10_000;

const REPLY_LIMITS = {
  stdout: MAX_OUTPUT_BYTES,
  stderr: MAX_OUTPUT_BYTES,
  result: MAX_OUTPUT_BYTES,
  error: MAX_OUTPUT_BYTES,
  readStdin: 0,
};

/** A client for a Thread in another process. Each request opens its own connection, so there is nothing to close. */
export class AgentConnection {
  readonly #threadId: string;
  readonly #options: ConnectionOptions;

  constructor(threadId: string, options: ConnectionOptions = {}) {
    this.#threadId = threadId;
    this.#options = options;
  }

  /** With `onOutput`, output is only streamed: the `stdout` and `stderr` of the result or error are empty. */
  run({ script, check, path, args, traceContext }: AgentRun, hooks: Hooks = {}): Promise<RunResult> {
    return this.#sendRequest(
      {
        op: "run",
        check,
        path,
        args,
        traceContext,
        stream: hooks.onOutput !== undefined,
        stdin: hooks.readStdin && true,
      },
      hooks,
      script,
    );
  }

  /** The `index.d.ts` of one of the Thread's modules. */
  getModuleTypes(name: string): Promise<string> {
    return this.#sendRequest({ op: "types", name });
  }

  callTool(name: string, args: unknown, signal?: AbortSignal): Promise<unknown> {
    return this.#sendRequest({ op: "tool", name, args }, { signal });
  }

  getInfo(): Promise<ThreadInfo> {
    return this.#sendRequest({ op: "context" });
  }

  async #sendRequest<T>(request: AgentRequest, hooks: Hooks = {}, script?: AgentRun["script"]): Promise<T> {
    const frames = this.#encodeRequest(request, script);
    return exchangeFrames(await this.#connect(), frames, request.op, hooks);
  }

  #encodeRequest(request: AgentRequest, script?: AgentRun["script"]): Buffer {
    const json = JSON.stringify({ version: AGENT_PROTOCOL_VERSION, threadId: this.#threadId, ...request });
    const frame = encodeFrame("request", json);
    return script === undefined ? frame : Buffer.concat([encodeFrame("script", script), frame]);
  }

  async #connect(): Promise<Duplex> {
    const { url = process.env.PEDELEC_URL, token = process.env.PEDELEC_TOKEN } = this.#options;
    if (url) return dialRemote(url, token?.trim());
    const home = prepareHome(this.#options.home);
    const servers = listServers(home);
    const connection =
      (await dialLocal(findClaimants(servers, getClaimFileName(this.#threadId)))) ??
      (await dialLocal(findClaimants(servers, CLAIM_ALL_FILE)));
    if (connection) return connection;

    // Any process on this state directory can distinguish an unknown or ended Thread from an unserved one.
    const other = await dialLocal(servers);
    const thread =
      other && (await exchangeFrames<ThreadInfo>(other, this.#encodeRequest({ op: "context" }), "context", {}));
    const name = JSON.stringify(this.#threadId);
    if (thread?.status === "ended") {
      throw new PedelecError("THREAD_ENDED", `The Thread ${name} has ended. Its application must resume it first.`);
    }
    throw createUnavailableError(
      `No running process serves the Thread ${name} in ${home}. Check the id and $PEDELEC_HOME; its application or "pedelec serve" must be running.`,
    );
  }
}

/**
 * Makes every live process that serves a Thread reread its record, which cancels its runs there if it has ended.
 * Rejects if one does not confirm that.
 */
export async function notifyThreadServers(home: string, threadId: string): Promise<void> {
  const servers = listServers(home);
  const frame = encodeFrame("request", JSON.stringify({ version: AGENT_PROTOCOL_VERSION, threadId, op: "context" }));
  const notify = async (server: string): Promise<void> => {
    const connection = await dialLocal([server]);
    if (!connection) return;
    const signal = AbortSignal.timeout(NOTIFY_TIMEOUT_MS);
    // Any other error means that the Thread is deleted or the process is closing, either of which stops its runs.
    await exchangeFrames(connection, frame, "context", { signal }).catch(() => {
      if (!signal.aborted) return;
      const problem = `The Thread has ended, but a process that serves it did not respond within ${NOTIFY_TIMEOUT_MS} ms.`;
      throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${problem} Its runs continue until that process responds.`);
    });
  };
  const targets = new Set([getClaimFileName(threadId), CLAIM_ALL_FILE].flatMap((file) => findClaimants(servers, file)));
  await Promise.all([...targets].map(notify));
}

function exchangeFrames<T>(connection: Duplex, frames: Buffer, op: AgentRequest["op"], hooks: Hooks): Promise<T> {
  const { signal, onOutput, readStdin } = hooks;
  return new Promise((resolve, reject) => {
    let isFinished = false;
    const finish = (): void => {
      signal?.removeEventListener("abort", cancel);
      isFinished = true;
      // Destroying a socket initializes `process.stderr`. Deferring it lets the CLI exit before that.
      setImmediate(() => connection.destroy());
    };
    const fail = (error: unknown): void => {
      reject(error);
      finish();
    };
    const cancel = (): void => fail(new PedelecError("DENO_EXECUTION_CANCELLED", "The request was cancelled."));
    const handleDisconnect = (cause?: unknown): void => {
      if (op !== "run") return fail(createUnavailableError("The service disconnected before it responded.", cause));
      const problem = "The service disconnected during the run, which may have had effects.";
      fail(new PedelecError("RUN_LOST", `${problem} ${REPORT_INSTRUCTION}`, { cause }));
    };
    const reader = new FrameReader(REPLY_LIMITS, (kind, payload) => {
      if (isFinished) return;
      if (kind === "stdout" || kind === "stderr") return void onOutput?.(kind, payload);
      if (kind === "readStdin")
        return void readStdin?.().then((chunk) => isFinished || connection.write(encodeFrame("stdin", chunk)));
      const reply = JSON.parse(payload.toString()) as ErrorData & { value: T };
      if (kind === "error") throw deserializeError(reply);
      resolve(reply.value);
      finish();
    });

    connection.on("error", handleDisconnect).on("end", handleDisconnect);
    if (signal?.aborted) return cancel();
    signal?.addEventListener("abort", cancel);
    connection.on("data", (chunk: Buffer) => {
      try {
        reader.push(chunk);
      } catch (error) {
        fail(error);
      }
    });
    connection.write(frames);
  });
}
