/** Identifies one turn of a Thread's provider. */
export interface TurnInfo {
  turnId: string;
  /** In milliseconds since the Unix epoch. */
  turnStartedAt: number;
  /** `"user"` for `sendText`, and `"prepare"` for `prepare`. */
  turnKind: "user" | "prepare";
}

/** The origin of a tool call. The turn's fields are present only while a turn of its Thread is in progress. */
export interface ToolCallContext extends Partial<TurnInfo> {
  /** The id of the run that called the tool. It is absent for a call from the Agent's CLI or over MCP. */
  runId?: string;
  /** The Thread's id. It is absent for a direct run. */
  sessionId?: string;
  /** The Workspace's absolute path, with symlinks resolved. */
  workspace: string;
  /** The run's `labels`. */
  labels: Readonly<Record<string, string>>;
}

/** Calls a tool by name. Takes and returns valid JSON text. A result of "" stands for `undefined`. */
export type ToolHandler = (
  name: string,
  args: string,
  signal: AbortSignal,
  context: ToolCallContext,
) => Promise<string>;
