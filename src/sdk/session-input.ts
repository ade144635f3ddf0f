import { MODEL_VALIDATORS, type ModelOptions, validateProvider } from "../core/provider.ts";
import { validateLimits } from "../core/request-validation.ts";
import type { Limits, NetworkOptions } from "../core/run.ts";
import { validateEnv, validateHosts, validateSecrets } from "../core/run-options.ts";
import { validateModuleHints } from "../core/thread-validation.ts";
import type { PermissionRequest, Provider, ThreadModule, ThreadRequest } from "../core/threads.ts";
import {
  createObjectValidator,
  type Validator,
  validateBoolean,
  validateFunction,
  validateString,
} from "../core/validators.ts";
import { type RuntimeModule, validateModules } from "./modules.ts";
import type { RunSubmitter } from "./run-submitter.ts";
import { createToolSpec, type ToolDefinition, validateToolDefinitions } from "./tools.ts";

/** The instructions, tools and modules that an Agent gets. They are fixed when the Thread is created. */
export interface Skills<Tools extends readonly ToolDefinition[] = readonly ToolDefinition[]> {
  /** Instructions for the Agent, which are included in its host context. */
  guidance?: string;
  /** Tools from `defineTool` that the Agent and its scripts may call. One without a handler needs `onTool`. */
  tools?: Tools;
  /** Modules from `defineRuntimeModule` that the Agent's scripts may import. Each needs `description` and `usage`. */
  runtimeModules?: readonly RuntimeModule[];
}

type PermissionHandler = (request: PermissionRequest) => boolean | Promise<boolean>;

/** The options of `createSession`. */
export interface SessionInput<Tools extends readonly ToolDefinition[] = readonly ToolDefinition[]>
  extends NetworkOptions,
    ModelOptions {
  /**
   * The name of a preset, such as `"claude"`, or the command of any Agent Client Protocol agent.
   *
   * @defaultValue The client's `provider`.
   */
  provider?: Provider;
  /**
   * The Agent's instructions, tools and modules.
   *
   * @defaultValue None.
   */
  skills?: Skills<Tools>;
  /**
   * The limits for each of the Agent's runs.
   *
   * @defaultValue The client's `limits`.
   */
  limits?: Partial<Limits>;
  /**
   * The environment variables of each of the Agent's runs. They are stored with the Thread, so use `secrets` for
   * credentials.
   *
   * @defaultValue `{}`
   */
  env?: Readonly<Record<string, string>>;
  /**
   * Runs the Agent's scripts unconfined, with all permissions. The client must have the same option.
   *
   * @defaultValue `false`
   */
  runtimeFullAccess?: boolean;
  /**
   * Decides the provider's permission requests. Any result other than `true` denies the request.
   *
   * @defaultValue Grants the requests that have `isGrantedByDefault`.
   */
  onPermission?: PermissionHandler;
}

/** The options of `resumeSession`: a Session's callbacks and secret values, which are not stored with its Thread. */
export interface ResumeOptions extends Pick<SessionInput, "onPermission" | "secrets">, Pick<Skills, "tools"> {}

const MODULES_FIELD = "session.skills.runtimeModules";

const validatePermissionHandler: Validator<PermissionHandler> = (value, field) => {
  validateFunction(value, field);
  return value as PermissionHandler;
};

const validateSessionInput = createObjectValidator<SessionInput>({
  provider: validateProvider,
  ...MODEL_VALIDATORS,
  skills: createObjectValidator<Skills>({
    guidance: validateString,
    tools: validateToolDefinitions,
    runtimeModules: validateModules,
  }),
  limits: validateLimits,
  env: validateEnv,
  runtimeFullAccess: validateBoolean,
  allowNet: validateHosts,
  secrets: validateSecrets,
  onPermission: validatePermissionHandler,
});

export const validateResumeOptions: Validator<ResumeOptions> = createObjectValidator<ResumeOptions>({
  tools: validateToolDefinitions,
  secrets: validateSecrets,
  onPermission: validatePermissionHandler,
});

/** Splits `input` into a serializable request and local handlers, and prepares the modules. */
export async function prepareSession(
  submitter: RunSubmitter,
  input: SessionInput,
): Promise<{ request: ThreadRequest; handlers: ResumeOptions }> {
  const { skills = {}, onPermission, ...settings } = validateSessionInput(input, "session");
  const { guidance, tools = [], runtimeModules = [] } = skills;
  const hints = runtimeModules.map((module, index) => validateModuleHints(module, `${MODULES_FIELD}[${index}]`));
  const mounted = await submitter.mountWithTypes(runtimeModules, MODULES_FIELD);
  const modules = mounted.map((module, index) => ({ ...module, ...hints[index] }) as ThreadModule);
  const specs = tools.map(createToolSpec);
  return { request: { ...settings, guidance, tools: specs, modules }, handlers: { tools, onPermission } };
}
