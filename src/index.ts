export type { FileContents, ReadFormat, ReadFormat as ReadAssetType } from "./core/contents.ts";
export { type ErrorCode, type ErrorData, type ErrorDetails, PedelecError } from "./core/errors.ts";
export type { Effort, PedelecSessionUsage, ProviderCode, ProviderInfo } from "./core/provider.ts";
export type { SentinelOptions } from "./core/redis-options.ts";
export type {
  EnvironmentSettings,
  FileChange,
  Limits,
  ResourceUsage,
  RunFailure,
  RunKind,
  RunOutput,
  RunRecord,
  RunResult,
  RunResult as WorkspaceRunResult,
  Secret,
} from "./core/run.ts";
export type {
  GetRunOptions,
  ListRunsOptions,
  Retention,
  RunInfo,
  RunList,
  RunState,
  UsageEntry,
} from "./core/run-store.ts";
export type { CloseOptions, TokenScope } from "./core/service.ts";
export type { Counts, Percentiles, Stats, StatsOptions, WorkerStats } from "./core/stats.ts";
export type {
  HostContext,
  PermissionRequest,
  Provider,
  ProviderCommand,
  SessionStatus,
  SessionStatus as PedelecSessionStatus,
  ToolSpec,
} from "./core/threads.ts";
export type { Asset, AssetPath } from "./sdk/assets.ts";
export type { ApprovalStatus, PedelecAvailability } from "./sdk/availability.ts";
export type {
  ChatDeltaEventContext,
  ChatEventContext,
  EndedEventContext,
  ErrorEventContext,
  PedelecEventContext,
  StatusEventContext,
} from "./sdk/event-context.ts";
export {
  type AgentModuleDefinition,
  defineRuntimeModule,
  type RuntimeModule,
  type RuntimeModule as RuntimeModuleDefinition,
  type RuntimeModuleOptions,
} from "./sdk/modules.ts";
export { Pedelec } from "./sdk/pedelec.ts";
export type { RunOptions, RunOptions as WorkspaceRunOptions, ScriptOptions, ScriptResult } from "./sdk/run.ts";
export type * from "./sdk/schema-types.ts";
export type { SessionCallOptions, SessionRunOptions } from "./sdk/session.ts";
export type {
  ResumeOptions,
  SessionInput,
  SessionInput as CreateSessionInput,
  Skills,
  Skills as SkillsInput,
} from "./sdk/session-input.ts";
export type { ToolSpecificHandler } from "./sdk/session-tools.ts";
export type { GetUsageOptions, RunDetails, SubmitOptions } from "./sdk/stored-runs.ts";
export {
  defineTool,
  type Tool,
  type ToolCallContext,
  type ToolContext,
  type ToolDefinition,
  type ToolNameOf,
} from "./sdk/tools.ts";
export type { PedelecOptions } from "./sdk/transport.ts";
export type { PedelecSession, PedelecWorkspace } from "./sdk/workspace.ts";
