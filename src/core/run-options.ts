import { PedelecError } from "./errors.ts";
import { formatHostPattern, parseHostPattern } from "./host-patterns.ts";
import { MAX_FILE_BYTES, MIB } from "./limits.ts";
import type { NetworkOptions, Secret, StdinData } from "./run.ts";
import {
  createArrayValidator,
  createInvalidInputError,
  createTextValidator,
  getValidatorSchema,
  type Schema,
  type Validator,
  validateObject,
  validateSize,
  validateString,
  withSchema,
} from "./validators.ts";

const MAX_ENV_ENTRIES = 1024;
const MAX_ENV_BYTES = MIB;
const MAX_LABELS = 16;
const MAX_LABEL_NAME_LENGTH = 64;
const MAX_LABEL_VALUE_LENGTH = 256;
const MAX_HOSTS = 256;
/** The longest DNS name, a wildcard and a port. */
const MAX_HOST_LENGTH = 261;
const MAX_SECRETS = 64;
/** A shorter value would often match unrelated text in a response. */
const MIN_SECRET_LENGTH = 4;
/** For all of a run's values together. It bounds the host's work for each request. */
const MAX_SECRET_BYTES = 8 * 1024;

const VARIABLE_NAME_PATTERN = /^[^=\0]+$/;
const SECRET_NAME_PATTERN = /^\w{1,64}$/;

const encoder = new TextEncoder();

/** The validator returns a copy without the `undefined` values. */
function createRecordValidator<T>(
  maxEntries: number,
  validateName: Validator<string>,
  validateValue: Validator<T>,
): Validator<Record<string, T>> {
  return withSchema(
    () => ({
      type: "object",
      propertyNames: getValidatorSchema(validateName),
      additionalProperties: getValidatorSchema(validateValue),
      maxProperties: maxEntries,
    }),
    (value, field) => {
      const object = validateObject(value, field);
      // A Map or a Headers has no enumerable entries, and would be accepted as empty.
      if (Symbol.iterator in object) throw createInvalidInputError(field, "a plain object", value);
      const entries = Object.entries(object).filter(([, entryValue]) => entryValue !== undefined);
      if (entries.length > maxEntries)
        throw createInvalidInputError(field, `at most ${maxEntries} entries`, entries.length);
      return Object.fromEntries(
        entries.map(([name, entryValue]) => [validateName(name, field), validateValue(entryValue, `${field}.${name}`)]),
      );
    },
  );
}

export function createShortStringValidator(minLength: 0 | 1, maxLength: number, noun = "a string"): Validator<string> {
  return withSchema(
    () => ({ type: "string", minLength, maxLength }),
    (value, field) => {
      if (typeof value === "string" && value.length >= minLength && value.length <= maxLength) return value;
      throw createInvalidInputError(field, `${noun} of ${minLength} to ${maxLength} characters`, value);
    },
  );
}

/** For a value that may be confidential: the message does not quote it. */
function createRedactedError(field: string, expected: string): PedelecError {
  return new PedelecError("INVALID_INPUT", `${field} takes ${expected}.`, { details: { field } });
}

const validateVariableName: Validator<string> = withSchema(
  () => ({ type: "string", pattern: VARIABLE_NAME_PATTERN.source }),
  (value, field) => {
    const name = validateString(value, field);
    if (VARIABLE_NAME_PATTERN.test(name) && name.isWellFormed()) return name;
    throw createInvalidInputError(field, 'variable names that are not empty and contain no "=" or NUL', name);
  },
);

const validateVariableValue: Validator<string> = withSchema(
  () => ({ type: "string" }),
  (value, field) => {
    const text = validateString(value, field);
    if (text.includes("\0")) throw createRedactedError(field, "a string without NUL characters");
    return text;
  },
);

const validateVariables = createRecordValidator(MAX_ENV_ENTRIES, validateVariableName, validateVariableValue);

export const validateEnv: Validator<Record<string, string>> = withSchema(
  () => getValidatorSchema(validateVariables),
  (value, field) => {
    if (typeof value === "string") throw createRedactedError(field, "an object of variables, but got a string");
    const env = validateVariables(value, field);
    let byteCount = 0;
    for (const text of Object.entries(env).flat()) {
      byteCount += text.length > MAX_ENV_BYTES ? text.length : encoder.encode(text).length;
      validateSize(byteCount, MAX_ENV_BYTES, field);
    }
    return env;
  },
);

export const validateLabels: Validator<Record<string, string>> = createRecordValidator(
  MAX_LABELS,
  createShortStringValidator(1, MAX_LABEL_NAME_LENGTH, "names"),
  createShortStringValidator(0, MAX_LABEL_VALUE_LENGTH),
);

const validateHost: Validator<string> = withSchema(
  () => ({ type: "string", minLength: 1, maxLength: MAX_HOST_LENGTH }),
  (value, field) => {
    const pattern = typeof value === "string" && value.length <= MAX_HOST_LENGTH ? parseHostPattern(value) : undefined;
    if (pattern) return formatHostPattern(pattern);
    const expected = "a host such as api.example.com, *.example.com or [::1]:8080, without a scheme or a path";
    throw createInvalidInputError(field, expected, value);
  },
);

const validateHostStrings = createArrayValidator(validateHost);

export const validateHosts: Validator<string[]> = withSchema(
  () => ({ ...getValidatorSchema(validateHostStrings), maxItems: MAX_HOSTS }),
  (value, field) => {
    if (Array.isArray(value) && value.length > MAX_HOSTS)
      throw createInvalidInputError(field, `at most ${MAX_HOSTS} hosts`, value.length);
    return validateHostStrings(value, field);
  },
);

const getSecretSchema = (): Schema => ({
  type: "object",
  properties: {
    value: { type: "string", minLength: MIN_SECRET_LENGTH, maxLength: MAX_SECRET_BYTES },
    hosts: { ...getValidatorSchema(validateHosts), minItems: 1 },
  },
  required: ["value", "hosts"],
  additionalProperties: false,
});

const validateSecret: Validator<Secret> = withSchema(getSecretSchema, (secret, field) => {
  if (typeof secret !== "object" || secret === null) throw createRedactedError(field, "an object: { value, hosts }");
  const { value, hosts, ...unknownFields } = secret as Record<string, unknown>;
  if (Object.keys(unknownFields).length > 0) throw createRedactedError(field, "only the fields value and hosts");
  if (typeof value !== "string" || value.length < MIN_SECRET_LENGTH || value.length > MAX_SECRET_BYTES)
    throw createRedactedError(`${field}.value`, `a string of ${MIN_SECRET_LENGTH} to ${MAX_SECRET_BYTES} characters`);
  // A server trims a header, so it would echo a value that the host does not recognize.
  if (/\p{Cc}/u.test(value) || value !== value.trim() || !value.isWellFormed())
    throw createRedactedError(`${field}.value`, "text without control characters, or whitespace at either end");
  const patterns = validateHosts(hosts, `${field}.hosts`);
  if (patterns.length === 0 || patterns.some((pattern) => /^\*(?::|$)/.test(pattern)))
    throw createRedactedError(`${field}.hosts`, 'at least one host, and not "*"');
  return { value, hosts: patterns };
});

const validateSecretName: Validator<string> = withSchema(
  () => ({ type: "string", pattern: SECRET_NAME_PATTERN.source }),
  (name, field) => {
    if (SECRET_NAME_PATTERN.test(name as string)) return name as string;
    throw createRedactedError(field, "names of 1 to 64 letters, digits and underscores");
  },
);

const validateSecretEntries = createRecordValidator(MAX_SECRETS, validateSecretName, validateSecret);

export const validateSecrets: Validator<Record<string, Secret>> = withSchema(
  () => getValidatorSchema(validateSecretEntries),
  (value, field) => {
    if (typeof value === "string") throw createRedactedError(field, "an object: { NAME: { value, hosts } }");
    const secrets = validateSecretEntries(value, field);
    const allValues = Object.values(secrets).reduce((text, secret) => text + secret.value, "");
    if (encoder.encode(allValues).length > MAX_SECRET_BYTES)
      throw createRedactedError(field, `values of at most ${MAX_SECRET_BYTES} bytes in total`);
    return secrets;
  },
);

/** A Full Access script makes its own connections, so neither option would have any effect. */
export function assertNetworkIsSandboxed(
  { runtimeFullAccess, allowNet, secrets }: NetworkOptions & { runtimeFullAccess?: boolean },
  field: string,
): void {
  if (runtimeFullAccess && (allowNet?.length || Object.keys(secrets ?? {}).length))
    throw createInvalidInputError(`${field}.runtimeFullAccess`, "false together with allowNet or secrets", true);
}

const validateStdinText = createTextValidator(MAX_FILE_BYTES);

const getStdinSchema = (): Schema => ({
  oneOf: [{ type: "string" }, { type: "object", properties: { base64: { type: "string" } }, required: ["base64"] }],
});

export const validateStdin: Validator<StdinData> = withSchema(getStdinSchema, (value, field) => {
  if (typeof value === "string") return validateStdinText(value, field);
  const base64 = (value as { base64?: unknown } | null)?.base64;
  if (typeof base64 !== "string") throw createInvalidInputError(field, "a string, a Uint8Array or { base64 }", value);
  validateSize(Math.floor((base64.length * 3) / 4) - 2, MAX_FILE_BYTES, field);
  try {
    Uint8Array.fromBase64(base64);
  } catch {
    throw createInvalidInputError(`${field}.base64`, "base64 text", base64);
  }
  return { base64 };
});

/** Converts bytes to the JSON form of `stdin`. */
export function encodeStdinBytes(bytes: Uint8Array): StdinData {
  validateSize(bytes.length, MAX_FILE_BYTES, "options.stdin");
  return { base64: bytes.toBase64() };
}
