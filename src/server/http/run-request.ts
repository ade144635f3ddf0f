import type { ByteLease } from "../../core/byte-budget.ts";
import { MAX_INLINE_JSON_LENGTH } from "../../core/limits.ts";
import { validateRunSettings, validateScript } from "../../core/request-validation.ts";
import type { RunRequest } from "../../core/service.ts";
import { captureTraceContext } from "../../core/spans.ts";
import { parseTraceContext } from "../../core/trace-context.ts";
import { getValidatorSchema, type Schema, validatePath } from "../../core/validators.ts";
import { parseJsonRequest } from "../json-request.ts";
import { readBody } from "./body.ts";
import { validateInlineModules } from "./modules.ts";
import type { RouteContext } from "./route.ts";

export type RunMethod = "run" | "call";

/** Reads the body of a request for a run, and reserves its bytes in `lease`. The Service validates the options. */
export async function readRunRequest(
  method: RunMethod,
  { service, request }: RouteContext,
  lease: ByteLease,
): Promise<RunRequest> {
  // With OpenTelemetry's HTTP instrumentation, the active span is already a child of the header's.
  const traceContext = captureTraceContext() ?? parseTraceContext(request.headers);
  const { fields, unparsed } = await parseJsonRequest(await readBody(request, lease), "input");
  const { workspace, script, runtimeModules, ...options } = fields;
  const input = unparsed?.bytes ?? "";
  return {
    workspace: await service.openWorkspace(validatePath(workspace, "workspace")),
    script: script as string,
    resolveOnFailure: method === "run" && unparsed !== undefined,
    input: method === "run" && !unparsed ? undefined : input.length > MAX_INLINE_JSON_LENGTH ? input : input.toString(),
    modules: runtimeModules === undefined ? undefined : validateInlineModules(runtimeModules, "runtimeModules"),
    options,
    traceContext,
  };
}

/** Returns the schema of the body that `readRunRequest` reads, from the validators that its fields pass through. */
export function getRunRequestSchema(method: RunMethod): Schema {
  const { properties, ...settingsSchema } = getValidatorSchema(validateRunSettings);
  const { reuse, ...options } = properties as Record<string, Schema>;
  return {
    ...settingsSchema,
    properties: {
      workspace: getValidatorSchema(validatePath),
      script: getValidatorSchema(validateScript),
      input: { description: "Any JSON value, with which the script's default export is called." },
      runtimeModules: getValidatorSchema(validateInlineModules),
      ...options,
      ...(method === "call" && { reuse }),
    },
    required: ["workspace", "script"],
  };
}
