import { hash, randomBytes } from "node:crypto";
import { PedelecError } from "../core/errors.ts";
import type { ModelOptions, PedelecSessionUsage } from "../core/provider.ts";
import type { Limits } from "../core/run.ts";
import type { Provider, ThreadModule, ToolSpec } from "../core/threads.ts";
import type { SecretHosts } from "./secrets.ts";

export const RECORD_VERSION = 1;

/** A module whose `hash` and `typesHash` name its snapshots. */
export interface StoredModule extends Omit<ThreadModule, "code" | "types"> {
  typesHash: string;
}

/** A Thread as it is stored in the state directory. Only `ended` ever changes. */
export interface ThreadRecord extends ModelOptions {
  version: typeof RECORD_VERSION;
  threadId: string;
  createdAt: string;
  /** Absolute. On disk, a managed Workspace's path is relative to the state directory. */
  workspace: string;
  managed: boolean;
  ended: boolean;
  fullAccess: boolean;
  provider?: Provider;
  guidance: string;
  limits: Partial<Limits>;
  env?: Readonly<Record<string, string>>;
  allowNet?: readonly string[];
  secretHosts?: SecretHosts;
  tools: ToolSpec[];
  modules: StoredModule[];
}

/** A Thread's conversation. It changes in every turn, so it is stored apart from the record that `end` rewrites. */
export interface ConversationRecord extends PedelecSessionUsage {
  version: typeof RECORD_VERSION;
  /** Identifies the provider that issued `sessionId`. */
  providerKey?: string;
  /** The id under which the provider stores the messages. */
  sessionId?: string;
  /** Whether the provider has accepted a prompt in that session. */
  hasHistory?: boolean;
}

export function getUsage({ totalTokens }: ConversationRecord): PedelecSessionUsage {
  return totalTokens === undefined ? {} : { totalTokens };
}

export function generateThreadId(): string {
  return `thread_${randomBytes(16).toString("hex")}`;
}

/** An id that passes is also safe as a file name. */
export function isThreadId(text: string): boolean {
  return /^thread_[0-9a-f]{32}$/.test(text);
}

/** Identifies a Thread in paths that scripts can see. It is a one-way hash, since the id is a credential. */
export function createPathAlias(threadId: string): string {
  return hash("sha256", threadId).slice(0, 20);
}

export function createThreadNotFoundError(threadId: string): PedelecError {
  const message = `There is no Thread ${JSON.stringify(threadId.slice(0, 80))}. Check the id; a deleted Thread cannot be resumed.`;
  return new PedelecError("THREAD_NOT_FOUND", message);
}

export function createThreadEndedError(): PedelecError {
  return new PedelecError(
    "THREAD_ENDED",
    "The Thread has ended. The application must resume it before it can do more.",
  );
}

/** Wraps an I/O error in the state directory, such as a full disk. */
export function toStateDirectoryError(cause: unknown): PedelecError {
  if (cause instanceof PedelecError) return cause;
  const message = `The Thread's files in the state directory cannot be used (${(cause as Error).message}).`;
  return new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
}
