import type * as acp from "@agentclientprotocol/sdk";
import type { PermissionRequest } from "../../core/threads.ts";
import { MCP_SERVER_NAME } from "../host-context.ts";
import { raceAbort } from "./abort.ts";
import { isAgentCliCommand } from "./cli-command.ts";
import type { ProviderOptions } from "./options.ts";
import type { ResolvedProvider } from "./resolved-provider.ts";
import { isWorkspaceEdit } from "./workspace-edit.ts";

const MAX_DESCRIPTION_LENGTH = 500;

interface ToolCall extends Pick<PermissionRequest, "title" | "kind" | "input"> {
  locationPaths: string[];
  diffPaths: string[];
}

/** Answers a provider's permission requests, by the application's handler or else by the default rule. */
export class PermissionResponder {
  /** The number of requests that are being decided. */
  pendingCount = 0;
  readonly #options: ProviderOptions;
  readonly #provider: ResolvedProvider;
  /** A permission request may carry only what has changed since its tool call was announced. */
  readonly #toolCalls = new Map<string, ToolCall>();
  #lastDenial: string | undefined;

  constructor(options: ProviderOptions, provider: ResolvedProvider) {
    this.#options = options;
    this.#provider = provider;
  }

  /** Resets the state of a prompt. `denial` describes the last request that was denied in it. */
  endPrompt(): { denial: string | undefined; hasToolCalls: boolean } {
    const summary = { denial: this.#lastDenial, hasToolCalls: this.#toolCalls.size > 0 };
    this.#lastDenial = undefined;
    this.#toolCalls.clear();
    return summary;
  }

  mergeToolCall({ toolCallId, title, kind, rawInput, locations, content }: acp.ToolCallUpdate): ToolCall {
    const previous = this.#toolCalls.get(toolCallId);
    const call = {
      title: title ?? previous?.title ?? "",
      kind: kind ?? previous?.kind,
      input: rawInput ?? previous?.input,
      locationPaths: locations?.map(({ path }) => path) ?? previous?.locationPaths ?? [],
      diffPaths: content?.flatMap((item) => (item.type === "diff" ? [item.path] : [])) ?? previous?.diffPaths ?? [],
    };
    if (this.#provider.titleIsCommand && call.kind === "execute" && !rawInput) call.input = { command: call.title };
    this.#toolCalls.set(toolCallId, call);
    return call;
  }

  /** `signal` aborts when the turn is stopped. The protocol then requires the outcome `cancelled`. */
  async respond(params: acp.RequestPermissionRequest, signal?: AbortSignal): Promise<acp.RequestPermissionResponse> {
    const call = this.mergeToolCall(params.toolCall);
    this.pendingCount++;
    const isGranted = await raceAbort(this.#decideRequest(call, params), signal).catch(() => false);
    this.pendingCount--;
    if (!isGranted) this.#lastDenial = describeToolCall(call);
    // Never "always": the provider would then stop asking about commands that only look alike.
    const requiredKind = isGranted ? "allow_once" : "reject_once";
    const option = signal?.aborted ? undefined : params.options.find(({ kind }) => kind === requiredKind);
    return { outcome: option ? { outcome: "selected", optionId: option.optionId } : { outcome: "cancelled" } };
  }

  async #decideRequest(call: ToolCall, { _meta, toolCall }: acp.RequestPermissionRequest): Promise<boolean> {
    const { threadId, workspace, home, askPermission } = this.#options;
    const { title, kind, input } = call;
    const request = { title, kind, input, paths: getPaths(call) };
    const metadata = { requestMeta: _meta ?? {}, toolCallMeta: toolCall._meta ?? {}, input };
    const isEdit = await isWorkspaceEdit(request, workspace, home);
    const isGrantedByDefault =
      isEdit || this.#provider.getMcpServerName?.(metadata) === MCP_SERVER_NAME || isAgentCliCommand(request, threadId);
    return (await (askPermission({ ...request, isGrantedByDefault }) ?? isGrantedByDefault)) === true;
  }
}

function getPaths({ locationPaths, diffPaths }: ToolCall): string[] {
  return [...new Set([...locationPaths, ...diffPaths])];
}

function describeToolCall(call: ToolCall): string {
  const { command = getPaths(call) } = (call.input ?? {}) as { command?: unknown };
  const parts = new Set([call.title, [command].flat().join(" ")].filter(Boolean));
  return JSON.stringify([...parts].join(": ").slice(0, MAX_DESCRIPTION_LENGTH));
}
