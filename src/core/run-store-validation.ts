import { PedelecError } from "./errors.ts";
import { MAX_DELAY_MS } from "./limits.ts";
import { validateLimits, validateRunRequest } from "./request-validation.ts";
import { createShortStringValidator } from "./run-options.ts";
import { type GetRunOptions, type ListRunsOptions, RUN_STATES, type UsageOptions } from "./run-store.ts";
import type { SubmitRequest } from "./service.ts";
import {
  createEnumValidator,
  createIntegerValidator,
  createInvalidInputError,
  createObjectValidator,
  type Validator,
  validateBoolean,
  validateObject,
  validatePath,
  withSchema,
} from "./validators.ts";

export const DEFAULT_PAGE_SIZE = 100;
const MAX_PAGE_SIZE = 1000;
const MAX_IDENTIFIER_LENGTH = 256;
/** A time needs its offset, because the client and the service may be in different zones. A date alone is in UTC. */
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d))?$/;

export const validateIdentifier: Validator<string> = createShortStringValidator(1, MAX_IDENTIFIER_LENGTH);

export function validateSubmitRequest(request: unknown): SubmitRequest {
  const { tools, options, idempotencyKey, maxLimits } = validateObject(request, "request");
  if (tools !== undefined || (options as { tools?: unknown } | null | undefined)?.tools !== undefined)
    throw createDetachedOptionError("tools");
  const { tools: _tools, passthrough: _passthrough, ...runRequest } = validateRunRequest(request);
  return {
    ...runRequest,
    idempotencyKey: idempotencyKey === undefined ? undefined : validateIdentifier(idempotencyKey, "idempotencyKey"),
    maxLimits: maxLimits === undefined ? undefined : validateLimits(maxLimits, "maxLimits"),
  };
}

/** For an option of `run` that needs the caller's process. */
export function createDetachedOptionError(name: string): PedelecError {
  const field = `options.${name}`;
  const message = `${field} cannot be used with submit, because the run continues without its caller.`;
  return new PedelecError("INVALID_INPUT", message, { details: { field } });
}

export const validateGetRunOptions: Validator<GetRunOptions> = createObjectValidator<GetRunOptions>({
  waitMs: createIntegerValidator(0, MAX_DELAY_MS),
});

export const validateListRunsOptions: Validator<ListRunsOptions> = createObjectValidator<ListRunsOptions>({
  state: createEnumValidator(RUN_STATES),
  workspace: validatePath,
  threadId: validateIdentifier,
  onlyFailures: validateBoolean,
  limit: createIntegerValidator(1, MAX_PAGE_SIZE),
  cursor: validateIdentifier,
});

const validateTime: Validator<string> = withSchema(
  () => ({ type: "string", pattern: ISO_TIME.source }),
  (value, field) => {
    const date = typeof value === "string" && !Number.isNaN(Date.parse(value)) && ISO_TIME.exec(value)?.[1];
    // `Date` accepts February 30, as a day in March.
    if (date && new Date(date).toISOString().startsWith(date)) return value as string;
    throw createInvalidInputError(field, "an ISO 8601 date or time, such as 2027-01-31 or 2027-01-31T09:00:00Z", value);
  },
);

export const validateUsageOptions: Validator<UsageOptions> = createObjectValidator<UsageOptions>({
  workspace: validatePath,
  from: validateTime,
  to: validateTime,
});
