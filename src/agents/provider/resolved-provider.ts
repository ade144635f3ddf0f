import type { ProviderCommand } from "../../core/threads.ts";
import type { RuntimeRoute } from "../host-context.ts";

export interface LaunchSettings {
  workspace: string;
  /** The real path of the state directory. */
  home: string;
  model?: string;
}

/** The provider-specific parts of a permission request, which the provider writes and the model cannot. */
export interface PermissionMetadata {
  requestMeta: Record<string, unknown>;
  toolCallMeta: Record<string, unknown>;
  input: unknown;
}

export interface ResolvedProvider extends ProviderCommand {
  /** A preset's display name. */
  name?: string;
  installHint?: string;
  /** @defaultValue `"cli"` */
  route?: RuntimeRoute;
  /** Returns the name of the MCP server whose tool a permission request is for, if any. */
  getMcpServerName?(metadata: PermissionMetadata): unknown;
  /** Its permission requests have no input, and a shell call's title is the whole command. */
  titleIsCommand?: boolean;
  /** Its file tools read the Workspace without a permission request. */
  readsWorkspace?: boolean;
  /** Its options do not isolate it from the Workspace's settings, so a script could use it to escape the Sandbox. */
  requiresFullAccess?: boolean;
  /** Writes the files that it reads when its session opens. `signal` aborts when its connection closes. */
  writeSessionFiles?(provider: ResolvedProvider, settings: LaunchSettings, signal: AbortSignal): Promise<void>;
  /** Returns the environment variables that depend on the Session. */
  getLaunchEnv?(settings: LaunchSettings): Record<string, string>;
  /** The `_meta` of the request that opens its session. */
  sessionMeta?: Record<string, unknown>;
  /** Set before the first prompt. */
  modeId?: string;
  /** The method to use if it requires authentication and one of `variables` has an API key. */
  apiKeyAuthentication?: { methodId: string; variables: readonly string[] };
  /** It implements the `sessionFailure` extension. */
  reportsSessionFailures?: boolean;
  /** Its `usage` counts only the last model request of a prompt, so it is ignored. */
  hasPartialUsage?: boolean;
  /** Matches the `sessionFailure` of a prompt in a session that it resumed although the stored messages no longer exist. */
  lostSessionPattern?: RegExp;
  /** Matches a thought chunk by which it reports a retry. */
  retryPattern?: RegExp;
}
