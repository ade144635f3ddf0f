import type * as acp from "@agentclientprotocol/sdk";
import type { ResolvedProvider } from "./resolved-provider.ts";

export interface ProviderFailure {
  message: string;
  willRetry: boolean;
}

interface SessionFailureMeta {
  jetbrains?: { air?: { sessionFailure?: { severity?: string; title?: string; details?: string } } };
}

/**
 * Opts in to notices, and to the `sessionFailure` extension of the Claude and Codex adapters. Without them, those send
 * warnings and errors as chat text, and Claude reports no retry.
 */
export function createClientCapabilities({ reportsSessionFailures }: ResolvedProvider): acp.ClientCapabilities {
  const extensions = { jetbrains: { air: { version: 1, capabilities: ["sessionFailure"] } } };
  return { session: { notices: {} }, _meta: reportsSessionFailures ? extensions : undefined };
}

/** Reads the `sessionFailure` extension. A failed turn has it in a response whose stop reason is `end_turn`. */
export function parseSessionFailure(meta: unknown): ProviderFailure | undefined {
  const failure = (meta as SessionFailureMeta | null | undefined)?.jetbrains?.air?.sessionFailure;
  if (!failure) return undefined;
  return { message: joinTexts(failure.title, failure.details), willRetry: failure.severity === "warning" };
}

/** Returns the failure or the retry that `update` reports, if any. */
export function parseFailureUpdate(
  update: acp.SessionUpdate,
  { retryPattern }: ResolvedProvider,
): ProviderFailure | undefined {
  if (update.sessionUpdate === "session_info_update") return parseSessionFailure(update._meta);
  if (update.sessionUpdate === "notice" && update.severity === "error")
    return { message: joinTexts(update.title, update.description), willRetry: false };
  if (update.sessionUpdate !== "agent_thought_chunk" || update.content.type !== "text") return undefined;
  return retryPattern?.test(update.content.text) ? { message: update.content.text, willRetry: true } : undefined;
}

function joinTexts(...texts: (string | null | undefined)[]): string {
  return texts.filter(Boolean).join(" ");
}
