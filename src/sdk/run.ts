import { serializeCallInput } from "../core/contents.ts";
import { parseOutcomeValue } from "../core/outcome.ts";
import { decodeRunOutput, OutputDecoder } from "../core/output-decoder.ts";
import type { RunHooks, RunOutcome, RunResult } from "../core/run.ts";
import { encodeStdinBytes } from "../core/run-options.ts";
import type { RunRequest, RunSettings } from "../core/service.ts";
import { createInvalidInputError, validateObject } from "../core/validators.ts";
import { catchListenerErrors } from "./listeners.ts";
import type { RuntimeModule } from "./modules.ts";
import type { RunSubmitter } from "./run-submitter.ts";
import { createToolset, type Tool, validateTools } from "./tools.ts";

/** The options of `run` and `call`. Limits default to the client's `limits`. */
export interface RunOptions extends Omit<RunSettings, "stdin"> {
  /**
   * The script's standard input, of at most 100 MiB. A string is encoded as UTF-8.
   *
   * @defaultValue Empty.
   */
  stdin?: string | Uint8Array;
  /**
   * The modules from `defineRuntimeModule` that this run, and no other, may import by name.
   *
   * @defaultValue `[]`
   */
  runtimeModules?: readonly RuntimeModule[];
  /**
   * The tools from `defineTool` that this run, and no other, may call through `pedelec:tools`.
   *
   * @defaultValue `[]`
   */
  tools?: readonly Tool[];
  /** Cancels the run, whether it is queued or running. The run then rejects with `DENO_EXECUTION_CANCELLED`. */
  signal?: AbortSignal;
  /** Receives stdout as it arrives, up to `maxOutputBytes`. The chunks concatenate to the result's `stdout`. */
  onStdout?: (text: string) => void;
  /** Receives stderr as it arrives, up to `maxOutputBytes`. The chunks concatenate to the result's `stderr`. */
  onStderr?: (text: string) => void;
}

/** The options of `run`. */
export interface ScriptOptions extends Omit<RunOptions, "reuse"> {
  /**
   * A JSON value of at most 100 MiB. The script's default export is called with it, as by `call`, and the result's
   * `value` is what that returns. A script that throws still resolves, with its exit code and without a `value`.
   */
  input?: unknown;
}

/** The result of `run`. */
export interface ScriptResult<Value = unknown> extends RunResult {
  /** The default export's return value. It is present only with `input`, and if the exit code is 0. */
  value?: Value;
}

/** Implements `run` over `submit`: moves `options.input` into the request, and parses the result's `value`. */
export function runWithInput<Value>(
  options: ScriptOptions | undefined,
  submit: (call: Pick<RunRequest, "input" | "resolveOnFailure">, options?: RunOptions) => Promise<RunOutcome>,
): Promise<ScriptResult<Value>> {
  if (options?.input === undefined) return submit({}, options) as Promise<RunResult>;
  const { input, ...otherOptions } = options;
  return Promise.try(() => submit({ input: serializeCallInput(input), resolveOnFailure: true }, otherOptions)).then(
    parseOutcomeValue<Value>,
  );
}

/** Splits `options` into serializable settings and local hooks, and submits the run. Rejects, and never throws. */
export function submitRun(
  submitter: Pick<RunSubmitter, "send">,
  request: RunRequest,
  options: RunOptions | undefined,
): Promise<RunOutcome> {
  if (options === undefined) return submitter.send(request, {}, undefined);
  try {
    validateObject(options, "options");
    const { signal, onStdout, onStderr, runtimeModules, tools, ...settings } = options;
    if (signal !== undefined && !isAbortSignal(signal))
      throw createInvalidInputError("options.signal", "an AbortSignal", signal);
    const { workspace, script, input, resolveOnFailure } = request;
    const fullRequest: RunRequest = {
      workspace,
      script,
      input,
      resolveOnFailure,
      options: serializeSettings(settings),
    };
    const hooks: RunHooks = { signal };
    if (tools !== undefined) {
      const { specs, handler } = createToolset(validateTools(tools, "options.tools"));
      fullRequest.tools = specs;
      hooks.handleTool = handler;
    }
    if (onStdout === undefined && onStderr === undefined) return submitter.send(fullRequest, hooks, runtimeModules);
    const decoders = {
      stdout: onStdout === undefined ? undefined : new OutputDecoder(catchListenerErrors(onStdout, "options.onStdout")),
      stderr: onStderr === undefined ? undefined : new OutputDecoder(catchListenerErrors(onStderr, "options.onStderr")),
    };
    return decodeRunOutput(decoders, (onOutput) => submitter.send(fullRequest, { ...hooks, onOutput }, runtimeModules));
  } catch (error) {
    return Promise.reject(error);
  }
}

export function serializeSettings(settings: Omit<RunSettings, "stdin"> & Pick<RunOptions, "stdin">): RunSettings {
  const { stdin } = settings;
  return (stdin instanceof Uint8Array ? { ...settings, stdin: encodeStdinBytes(stdin) } : settings) as RunSettings;
}

/** Duck-typed, because a signal from an iframe or a test environment has a different class. */
function isAbortSignal(value: Partial<AbortSignal> | null): boolean {
  return typeof value?.aborted === "boolean" && typeof value.addEventListener === "function";
}
