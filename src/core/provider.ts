import {
  createArrayValidator,
  createEnumValidator,
  createInvalidInputError,
  createObjectValidator,
  type FieldValidators,
  type Validator,
  validateNonBlankString,
  validateObject,
  validatePath,
  validateSystemString,
} from "./validators.ts";

/** A program that implements the Agent Client Protocol on its stdin and stdout. */
export interface ProviderCommand {
  /** The program's path, or its name on `PATH`. */
  command: string;
  /**
   * The program's arguments.
   *
   * @defaultValue `[]`
   */
  args?: readonly string[];
  /**
   * Variables that are added to the host's environment.
   *
   * @defaultValue `{}`
   */
  env?: Record<string, string>;
}

/** A preset's name, such as `"claude"`, or a command. */
export type Provider = string | ProviderCommand;

/** The name of a preset. */
export type ProviderCode = "claude" | "codex" | "gemini" | "opencode" | "cursor";

/** One preset, as `listProviders` reports it. */
export interface ProviderInfo {
  name: string;
  code: ProviderCode;
  /** Whether its command is installed and this client may use it. The user may still have to sign in. */
  available: boolean;
  /** Whether Sessions that name no provider use it. */
  isDefault: boolean;
  /** Why it is not available, or `null`. */
  error: string | null;
}

const EFFORTS = ["low", "medium", "high", "xhigh", "max"] as const;

/** A model's reasoning effort. */
export type Effort = (typeof EFFORTS)[number];

export interface ModelOptions {
  /**
   * The provider's identifier of a model. If the provider rejects it, `sendText` rejects with `PROVIDER_FAILED`.
   *
   * @defaultValue The provider's default.
   */
  model?: string;
  /**
   * The model's reasoning effort. If the provider rejects it, `sendText` rejects with `PROVIDER_FAILED`.
   *
   * @defaultValue The provider's default.
   */
  effort?: Effort;
}

/** The token usage of a Session's completed turns. */
export interface PedelecSessionUsage {
  /** The sum of the totals that the provider has reported. It is absent until the first report. */
  totalTokens?: number;
}

export const MODEL_VALIDATORS: FieldValidators<ModelOptions> = {
  model: (value, field) => validateSystemString(validateNonBlankString(value, field), field).trim(),
  effort: createEnumValidator(EFFORTS),
};

const validateCommand = createObjectValidator<Partial<ProviderCommand>>({
  command: validatePath,
  args: createArrayValidator(validateSystemString),
  env: (value, field) =>
    Object.fromEntries(
      Object.entries(validateObject(value, field)).map(([name, text]) => [
        name,
        validateSystemString(text, `${field}.${name}`),
      ]),
    ),
});

export const validateProvider: Validator<Provider> = (value, field) => {
  if (typeof value === "string" && value !== "") return value;
  if (typeof value !== "object")
    throw createInvalidInputError(field, "a preset's name, or { command, args, env }", value);
  const { command, ...rest } = validateCommand(value, field);
  return { command: validatePath(command, `${field}.command`), ...rest };
};
