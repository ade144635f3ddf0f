// Only type-checked, by quick-start.test.ts.
import type * as P from "pedelec-runtime";
import { defineRuntimeModule, defineTool, Pedelec } from "pedelec-runtime";

const argsSchema: P.ToolArgsSchema = {
  type: "object",
  properties: {
    step: { type: "integer", minimum: 1 },
    tags: { type: "array", items: { oneOf: [{ type: "string" }] } },
  },
};
const increment = defineTool({
  name: "increment",
  description: "Increments.",
  argsSchema,
  handler: ({ step }: { step: number }, context: P.ToolCallContext) => context.sessionId.length + step,
});
const reset = defineTool({ name: "reset", description: "Resets.", argsSchema: { type: "object" } });
export const typed: P.ToolDefinition<{ step: number }, number> = defineTool<{ step: number }, number>({
  name: "typed",
  description: "Has explicit type arguments.",
  argsSchema,
  handler: ({ step }) => step,
});

const tools = [increment, reset] as const;
const shapes: P.AgentModuleDefinition<"shapes"> = defineRuntimeModule({
  name: "shapes",
  entry: "./shapes.ts",
  description: "Draws.",
  usage: "draw()",
});
const skills = { guidance: "", tools, runtimeModules: [shapes] } satisfies P.SkillsInput<typeof tools>;
const input: P.CreateSessionInput<typeof tools> = { provider: "codex", skills };

const pedelec = new Pedelec();
const session: P.PedelecSession<"increment" | "reset"> = await pedelec.createSession(input);
export const untypedSession: P.PedelecSession = session;
export const name: P.ToolNameOf<typeof tools> = "reset";
const handler: P.ToolSpecificHandler<{ step: number }, P.JsonValue> = ({ step }, { toolRequestId }) => [
  step,
  toolRequestId,
];
session.onTool("reset", handler);
session.onTool((toolName) => toolName satisfies "increment" | "reset");
// @ts-expect-error: The names are inferred from an inline list too.
(await pedelec.createSession({ skills: { tools: [reset] } })).onTool("increment", handler);
(await pedelec.createSession()).onTool("any name", handler);

session.onChat((_, context: P.ChatEventContext) => context.turnId.length);
session.onChatDelta((_, context: P.ChatDeltaEventContext) => context.turnStartedAt.toFixed());
session.onStatus((_: P.PedelecSessionStatus, context: P.StatusEventContext) => context.previousStatus);
session.onError((_: P.PedelecError, context: P.ErrorEventContext) => context.source === "sdk");
session.onEnded((context: P.EndedEventContext) => context satisfies P.PedelecEventContext);

const assetPath: P.AssetPath = await session.uploadAsset(new File([], "a.json"));
export const assets: P.Asset[] = await session.listAssets();
export const count: number = (await session.readAsset<{ count: number }>(assetPath, "json" satisfies P.ReadAssetType))
  .count;

const workspace = await pedelec.openWorkspace(".");
const module: P.RuntimeModuleDefinition = defineRuntimeModule({ name: "plain", entry: "./plain.ts" });
const options: P.WorkspaceRunOptions = { runtimeModules: [module], timeoutMs: 1000 };
export const result: P.WorkspaceRunResult = await workspace.run("", options);
export const path: string = (await workspace.createSession()).workspace.path;
// @ts-expect-error: A direct run has no `onTool`, so its tools need handlers.
await workspace.run("", { tools: [reset] });
