import { PedelecError } from "./errors.ts";
import { MAX_SESSION_BYTES } from "./limits.ts";
import { createModuleListValidator, validateModuleText, validateMountedModule } from "./modules.ts";
import { MODEL_VALIDATORS, validateProvider } from "./provider.ts";
import {
  THREAD_RUN_VALIDATORS,
  validateArgs,
  validateCallInput,
  validateLimits,
  validateReuse,
  validateScript,
  validateSecretNames,
} from "./request-validation.ts";
import { assertNetworkIsSandboxed, validateEnv, validateHosts, validateSecrets } from "./run-options.ts";
import type { AgentRunRequest, ThreadModule, ThreadRequest, ThreadRunSettings } from "./threads.ts";
import { validateToolSpecs } from "./tools.ts";
import { parseTraceContext } from "./trace-context.ts";
import {
  createObjectValidator,
  getUtf8Length,
  type Validator,
  validateBoolean,
  validateNonBlankString,
  validateObject,
  validatePath,
  validateSize,
  validateString,
  validateSystemString,
} from "./validators.ts";

type ModuleHints = Pick<ThreadModule, "description" | "usage" | "preferStdinExecution">;

/** Validates the fields that describe a Session's module to the Agent. */
export const validateModuleHints: Validator<ModuleHints> = (value, field) => {
  const { description, usage, preferStdinExecution = false } = validateObject(value, field);
  return {
    description: validateNonBlankString(description, `${field}.description`),
    usage: validateNonBlankString(usage, `${field}.usage`),
    preferStdinExecution: validateBoolean(preferStdinExecution, `${field}.preferStdinExecution`),
  };
};

const validateThreadModule: Validator<ThreadModule> = (value, field) => {
  const module = validateMountedModule(value, field);
  return { ...module, types: validateModuleText(module.types, `${field}.types`), ...validateModuleHints(value, field) };
};

const validateThreadFields = createObjectValidator<ThreadRequest>({
  workspace: validatePath,
  provider: validateProvider,
  ...MODEL_VALIDATORS,
  guidance: validateString,
  tools: validateToolSpecs,
  omitServiceTools: validateBoolean,
  modules: createModuleListValidator(validateThreadModule),
  limits: validateLimits,
  env: validateEnv,
  runtimeFullAccess: validateBoolean,
  allowNet: validateHosts,
  secrets: validateSecrets,
});

/** Limits what is stored in the Thread's record, which each request with a token reads. */
export const validateThreadRequest: Validator<ThreadRequest> = (value, field) => {
  const request = validateThreadFields(value, field);
  assertNetworkIsSandboxed(request, field);
  validateSecretNames(request, field);
  const { tools = [], modules = [], ...settings } = request;
  let byteCount = 0;
  for (const part of [settings, ...tools, ...modules.map(({ code: _code, types: _types, ...hints }) => hints)]) {
    byteCount += getUtf8Length(JSON.stringify(part));
    validateSize(byteCount, MAX_SESSION_BYTES, field);
  }
  return request;
};

const validateThreadRunSettings = createObjectValidator<ThreadRunSettings>(THREAD_RUN_VALIDATORS);
const validateRunFields = createObjectValidator<Partial<AgentRunRequest>>({
  threadId: validateString,
  script: validateScript,
  path: validateSystemString,
  maxAllowNet: validateHosts,
  args: validateArgs,
  input: validateCallInput,
  resolveOnFailure: validateBoolean,
  traceContext: (value) => parseTraceContext(value) ?? {},
  options: (value) => validateThreadRunSettings(value, "options"),
});

export function validateAgentRunRequest(request: unknown): AgentRunRequest {
  const run = validateRunFields(request, "request");
  if ((run.script === undefined) === (run.path === undefined)) {
    throw new PedelecError(
      "INVALID_INPUT",
      `request takes either a script or a path, but got ${run.script === undefined ? "neither" : "both"}.`,
      {
        details: { field: "request" },
      },
    );
  }
  validateReuse(run);
  return { ...run, threadId: validateString(run.threadId, "request.threadId") };
}
