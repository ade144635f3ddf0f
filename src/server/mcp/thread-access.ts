import { parseJsonText } from "../../core/json-text.ts";
import type { RunResult } from "../../core/run.ts";
import type { ThreadInfo, ThreadService } from "../../core/threads.ts";
import type { AgentRun } from "../agent-socket/connection.ts";

export type McpRunRequest = Omit<AgentRun, "script"> & { script?: string };

/** The operations that the MCP server needs on one Thread, in whichever process serves it. */
export interface ThreadAccess {
  getInfo(): Promise<ThreadInfo>;
  run(request: McpRunRequest, hooks: { signal: AbortSignal }): Promise<RunResult>;
  getModuleTypes(name: string): Promise<string>;
  callTool(name: string, args: unknown, signal: AbortSignal): Promise<unknown>;
}

export function createThreadAccess(service: ThreadService, threadId: string): ThreadAccess {
  return {
    getInfo: () => service.getThread(threadId),
    run: ({ check, ...request }, hooks) =>
      service.runInThread({ ...request, threadId, options: check ? { check } : undefined }, hooks),
    getModuleTypes: (name) => service.moduleTypes(threadId, name),
    callTool: async (name, args, signal) =>
      parseJsonText(await service.callTool(threadId, name, JSON.stringify(args) ?? "", signal)),
  };
}
