import { createReadStream } from "node:fs";
import { realpath, stat } from "node:fs/promises";
import { resolve } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { decodeJsonText } from "../core/json-text.ts";
import { MIB } from "../core/limits.ts";
import type { FileChange } from "../core/run.ts";
import type { RunRequest, RunSettings, Service } from "../core/service.ts";
import { readSource } from "../core/source.ts";
import { decodeText } from "../core/text.ts";
import type { ToolHandler } from "../core/tool-handler.ts";
import { mountModules, type RuntimeModule } from "../sdk/modules.ts";
import { createEmbeddedMounter } from "../service/embedded/service.ts";
import { getSegmentsWithin } from "../workspace/paths.ts";
import type { Config } from "./config.ts";
import { withMcpTools } from "./config-tools.ts";
import { requireClusterOrService, withService } from "./connect.ts";
import { parseJson } from "./json.ts";
import { getRunSettings, type RunSettingFlags } from "./run-settings.ts";
import { OutputForwarder } from "./terminal/output.ts";
import { cancelOnSignal, createOutputWriter, printLine } from "./terminal/process.ts";
import { StdinReader } from "./terminal/stdin.ts";

export interface RunFlags extends Pick<RunSettings, "check" | "readOnly">, RunSettingFlags {
  input?: string;
  detach?: boolean;
  idempotencyKey?: string;
  workspace: string;
  module?: RuntimeModule[];
}

/** The default `maxOutputBytes` in a cluster, which has no pass-through mode. */
const CLUSTER_MAX_OUTPUT_BYTES = 32 * MIB;

/** Resolves to the exit code. */
export function runScript(target: string, args: string[], flags: RunFlags, baseConfig: Config): Promise<number> {
  const { module, check, readOnly, detach, idempotencyKey } = flags;
  if (idempotencyKey !== undefined && !detach)
    throw new PedelecError("DENO_ARGS_INVALID", "--idempotency-key needs --detach.");
  const config = detach ? requireClusterOrService(baseConfig) : baseConfig;
  return withService(config, async (service) => {
    const workspace = await service.openWorkspace(resolve(flags.workspace));
    const modules =
      module && (await mountModules(createEmbeddedMounter({ home: config.home }), module, "--module", check === true));
    // An embedded pool ends after this run, so a reusable worker would be wasted.
    const dedicated = config.url === undefined && config.redis === undefined;
    const passthrough = config.limits?.maxOutputBytes === undefined;
    const options = {
      maxOutputBytes: detach ? undefined : CLUSTER_MAX_OUTPUT_BYTES,
      ...config.limits,
      ...getRunSettings(flags, config),
      check,
      readOnly,
      args,
      dedicated,
    };
    const input = flags.input === undefined ? undefined : JSON.stringify(parseJson(flags.input, "--input"));
    const source = await loadScript(target, workspace);
    const request = { workspace, ...source, input, resolveOnFailure: true, modules, options, passthrough };
    if (detach) {
      printLine((await service.submit({ ...request, idempotencyKey })).runId);
      return 0;
    }
    return withMcpTools(config, (tools) =>
      runAttached(service, { ...request, tools: tools?.specs }, target !== "-", tools?.handler),
    );
  });
}

/** Connects a run to this process's standard streams and signals. */
async function runAttached(
  service: Service,
  request: RunRequest,
  forwardsStdin: boolean,
  handleTool?: ToolHandler,
): Promise<number> {
  const controller = new AbortController();
  const cancel = (): void => controller.abort();
  const forwarder = new OutputForwarder(createOutputWriter(cancel), request.options?.maxOutputBytes);
  using stdin = new StdinReader(cancel);
  const hooks = { signal: controller.signal, handleTool, readStdin: forwardsStdin ? stdin.readChunk : undefined };
  return await cancelOnSignal(cancel, () =>
    forwarder.forward(async (onOutput) => {
      const outcome = await service.run(request, { ...hooks, onOutput }).catch((error: PedelecError) => {
        forwarder.printLines("stderr", formatChanges(error.details?.changes as FileChange[] | undefined));
        throw error;
      });
      if (outcome.value) forwarder.printLines("stdout", [decodeJsonText(outcome.value)]);
      forwarder.printLines("stderr", formatChanges(outcome.changes));
      return outcome;
    }),
  );
}

/** Paths are quoted, since a script chooses them, and they may contain line breaks or escape sequences. */
function formatChanges(changes: FileChange[] = []): string[] {
  return changes.map(({ path, type }) => `pedelec: ${type} ${JSON.stringify(path)}`);
}

/** Reads a file, or stdin for `-`. Only a file inside the Workspace keeps its path, as the base of its imports. */
async function loadScript(target: string, workspace: string): Promise<Pick<RunRequest, "script" | "file">> {
  try {
    if (target === "-") return { script: decodeText(await readSource(process.stdin)) };
    const script = decodeText(await readSource(createReadStream(target)));
    // A pipe, such as a shell's `<(…)`, has no real path.
    const file = (await stat(target)).isFile() ? await realpath(target) : undefined;
    return file !== undefined && getSegmentsWithin(workspace, file) ? { script, file } : { script };
  } catch (cause) {
    if (cause instanceof PedelecError) throw cause;
    const problem = `The script ${JSON.stringify(target)} cannot be read (${(cause as Error).message}).`;
    throw new PedelecError("DENO_ENTRYPOINT_INVALID", `${problem} Give a file's path, or - for stdin.`, { cause });
  }
}
