import type { JsonText } from "./json-text.ts";
import {
  MAX_ARG_COUNT,
  MAX_ARGS_BYTES,
  MAX_DELAY_MS,
  MAX_FILE_BYTES,
  MAX_MEMORY_MB,
  MAX_OUTPUT_BYTES,
  MAX_SCRIPT_BYTES,
  MAX_WRITE_MB,
} from "./limits.ts";
import { createModuleListValidator, validateMountedModule } from "./modules.ts";
import { validateProvider } from "./provider.ts";
import { validateRedisTarget } from "./redis-options.ts";
import type { EnvironmentSettings, Limits } from "./run.ts";
import {
  assertNetworkIsSandboxed,
  validateEnv,
  validateHosts,
  validateLabels,
  validateSecrets,
  validateStdin,
} from "./run-options.ts";
import type { Retention } from "./run-store.ts";
import type { CloseOptions, EntryKind, RunRequest, RunSettings, ServiceOptions, WorkspaceLocation } from "./service.ts";
import type { StatsOptions } from "./stats.ts";
import type { ThreadRunSettings } from "./threads.ts";
import { createMissingHandlersError, validateToolSpecs } from "./tools.ts";
import { parseTraceContext } from "./trace-context.ts";
import {
  createArrayValidator,
  createEnumValidator,
  createIntegerValidator,
  createInvalidInputError,
  createObjectValidator,
  createTextValidator,
  type FieldValidators,
  getUtf8Length,
  getValidatorSchema,
  type Validator,
  validateBoolean,
  validateObject,
  validatePath,
  validateSize,
  validateSystemString,
  withSchema,
} from "./validators.ts";

const LIMIT_VALIDATORS: FieldValidators<Limits> = {
  timeoutMs: createIntegerValidator(1, MAX_DELAY_MS),
  maxOutputBytes: createIntegerValidator(0, MAX_OUTPUT_BYTES),
  maxMemoryMb: createIntegerValidator(1, MAX_MEMORY_MB),
  cpuTimeoutMs: createIntegerValidator(1, MAX_DELAY_MS),
  maxWriteMb: createIntegerValidator(1, MAX_WRITE_MB),
};

const ENVIRONMENT_VALIDATORS: FieldValidators<EnvironmentSettings> = {
  env: validateEnv,
  allowNet: validateHosts,
  secrets: validateSecrets,
};

export const validateLimits: Validator<Partial<Limits>> = createObjectValidator<Partial<Limits>>(LIMIT_VALIDATORS);
export const validateScript: Validator<string> = createTextValidator(MAX_SCRIPT_BYTES);
const validateInputText = createTextValidator(MAX_FILE_BYTES);
export const validateCallInput: Validator<JsonText> = (value, field) =>
  value instanceof Uint8Array ? validateFileBytes(value, field) : validateInputText(value, field);

export const validateArgs: Validator<string[]> = withSchema(
  () => getValidatorSchema(createArrayValidator(validateSystemString, MAX_ARG_COUNT)),
  (value, field) => {
    let byteCount = 0;
    const validateArg: Validator<string> = (arg, argField) => {
      const text = validateSystemString(arg, argField);
      byteCount += getUtf8Length(text);
      validateSize(byteCount, MAX_ARGS_BYTES, field);
      return text;
    };
    return createArrayValidator(validateArg, MAX_ARG_COUNT)(value, field);
  },
);

export const THREAD_RUN_VALIDATORS: FieldValidators<ThreadRunSettings> = {
  ...LIMIT_VALIDATORS,
  args: validateArgs,
  queueTimeoutMs: createIntegerValidator(1, MAX_DELAY_MS),
  readOnly: validateBoolean,
  dedicated: validateBoolean,
  reuse: validateBoolean,
  check: validateBoolean,
  stdin: validateStdin,
  format: createEnumValidator(["module", "commonjs"]),
  labels: validateLabels,
  trackChanges: validateBoolean,
};
export const validateRunSettings: Validator<RunSettings> = createObjectValidator<RunSettings>({
  ...THREAD_RUN_VALIDATORS,
  ...ENVIRONMENT_VALIDATORS,
  runtimeFullAccess: validateBoolean,
});
const validateModules = createModuleListValidator(validateMountedModule);

export function validateRunRequest(request: unknown): RunRequest {
  const { workspace, script, file, input, resolveOnFailure, modules, tools, omitServiceTools, options, passthrough } =
    validateObject(request, "request");
  if ((options as { tools?: unknown } | null | undefined)?.tools !== undefined) throw createMissingHandlersError();
  const validated: RunRequest = {
    workspace: validatePath(workspace, "workspace"),
    script: validateScript(script, "script"),
    file: file === undefined ? undefined : validatePath(file, "file"),
    input: input === undefined ? undefined : validateCallInput(input, "input"),
    resolveOnFailure:
      resolveOnFailure === undefined ? undefined : validateBoolean(resolveOnFailure, "resolveOnFailure"),
    modules: modules === undefined ? undefined : validateModules(modules, "runtimeModules"),
    tools: tools === undefined ? undefined : validateToolSpecs(tools, "options.tools"),
    omitServiceTools: omitServiceTools === true,
    options: options === undefined ? undefined : validateRunSettings(options, "options"),
    passthrough: passthrough === undefined ? undefined : validateBoolean(passthrough, "passthrough"),
    traceContext: parseTraceContext((request as RunRequest).traceContext),
  };
  validateReuse(validated);
  if (validated.options) assertNetworkIsSandboxed(validated.options, "options");
  if (validated.options?.secrets) validateSecretNames(validated.options, "options");
  return validated;
}

/** A secret's placeholder is a variable, so it cannot have the name of an entry in `env`. */
export function validateSecretNames({ env = {}, secrets = {} }: EnvironmentSettings, field: string): void {
  const duplicateName = Object.keys(secrets).find((name) => Object.hasOwn(env, name));
  if (duplicateName !== undefined)
    throw createInvalidInputError(`${field}.secrets`, `names that are not in ${field}.env`, duplicateName);
}

export function validateReuse({ input, resolveOnFailure, options }: Partial<RunRequest>): void {
  if (!options?.reuse) return;
  if (input === undefined || resolveOnFailure)
    throw createInvalidInputError("options.reuse", "false unless the run is a call", true);
  if (options.stdin !== undefined)
    throw createInvalidInputError("options.reuse", "false when options.stdin is set", true);
  if (options.dedicated) throw createInvalidInputError("options.reuse", "false when options.dedicated is true", true);
}

export function validateLocation(location: unknown): WorkspaceLocation {
  const { workspace, path } = validateObject(location, "request");
  return { workspace: validatePath(workspace, "workspace"), path: validateSystemString(path, "path") };
}

export const validateFileBytes: Validator<Uint8Array> = (value, field) => {
  if (!(value instanceof Uint8Array)) throw createInvalidInputError(field, "bytes", value);
  validateSize(value.length, MAX_FILE_BYTES, field);
  return value;
};

export const validateEntryKind: Validator<EntryKind> = createEnumValidator(["files", "folders"]);

export const validateStatsOptions: Validator<StatsOptions> = createObjectValidator<StatsOptions>({
  byWorkspace: validateBoolean,
});

export const validateCloseOptions: Validator<CloseOptions> = createObjectValidator<CloseOptions>({
  drainMs: createIntegerValidator(0, MAX_DELAY_MS),
});

export const validateServiceOptions: Validator<ServiceOptions> = createObjectValidator<ServiceOptions>({
  maxConcurrentRuns: createIntegerValidator(1),
  maxQueuedRuns: createIntegerValidator(0),
  maxConcurrentRunsPerWorkspace: createIntegerValidator(1),
  maxQueuedRunsPerWorkspace: createIntegerValidator(0),
  limits: validateLimits,
  retention: createObjectValidator<Retention>({
    maxAgeMs: createIntegerValidator(1),
    maxMb: createIntegerValidator(1, MAX_WRITE_MB),
  }),
  home: validatePath,
  runtimeFullAccess: validateBoolean,
  provider: validateProvider,
  redis: validateRedisTarget,
});
