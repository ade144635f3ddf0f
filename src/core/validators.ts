import { PedelecError } from "./errors.ts";
import { MAX_LIST_LENGTH, MAX_STRING_BYTES, MIB } from "./limits.ts";

/** Returns the validated value, or throws a `PedelecError` that names `field`. */
export interface Validator<T> {
  (value: unknown, field: string): T;
  /** Returns the JSON Schema of the accepted values. It is required for a validator that an HTTP route uses. */
  getSchema?: () => Schema;
}

/** A JSON Schema of draft 2020-12. */
export type Schema = Record<string, unknown>;

/** A validator for each property of `T`, so that a new option does not compile without one. */
export type FieldValidators<T> = { [Name in keyof T]-?: Validator<Exclude<T[Name], undefined>> };

const MAX_PREVIEW_LENGTH = 60;

/** Attaches a JSON Schema to `validator`. It is built only on request, for the OpenAPI document. */
export function withSchema<T>(getSchema: () => Schema, validator: Validator<T>): Validator<T> {
  validator.getSchema = getSchema;
  return validator;
}

export function getValidatorSchema(validator: Validator<unknown>): Schema {
  if (!validator.getSchema) throw new Error(`This validator needs a withSchema call: ${validator}`);
  return validator.getSchema();
}

export function createInvalidInputError(field: string, expected: string, actual: unknown): PedelecError {
  return new PedelecError("INVALID_INPUT", `${field} takes ${expected}, but got ${previewValue(actual)}.`, {
    details: { field },
  });
}

export const validateString: Validator<string> = createTextValidator(MAX_STRING_BYTES);

/** Rejects a string that is empty or only whitespace. */
export const validateNonBlankString: Validator<string> = (value, field) => {
  if (typeof value !== "string" || value.trim() === "")
    throw createInvalidInputError(field, "a string that is not blank", value);
  return validateString(value, field);
};

/** For a path or a process argument, which the operating system would truncate at a NUL. */
export const validateSystemString: Validator<string> = withSchema(
  () => ({ type: "string" }),
  (value, field) => {
    const text = validateString(value, field);
    if (text.includes("\0")) throw createInvalidInputError(field, "a string without NUL characters", value);
    return text;
  },
);

export const validatePath: Validator<string> = withSchema(
  () => ({ type: "string", minLength: 1 }),
  (value, field) => {
    if (value === "") throw createInvalidInputError(field, "a path", value);
    return validateSystemString(value, field);
  },
);

export const validateBoolean: Validator<boolean> = withSchema(
  () => ({ type: "boolean" }),
  (value, field) => {
    if (typeof value !== "boolean") throw createInvalidInputError(field, "true or false", value);
    return value;
  },
);

export function validateFunction(value: unknown, field: string): void {
  if (typeof value !== "function") throw createInvalidInputError(field, "a function", value);
}

export const validateObject: Validator<Record<string, unknown>> = (value, field) => {
  if (typeof value !== "object" || value === null || Array.isArray(value)) {
    throw createInvalidInputError(field, "an object", value);
  }
  return value as Record<string, unknown>;
};

/** Accepts an integer of at least `minimum`. A value above `maximum` is clamped, not rejected. */
export function createIntegerValidator(minimum: 0 | 1, maximum: number = Number.MAX_SAFE_INTEGER): Validator<number> {
  const expected = minimum === 1 ? "a positive integer" : "an integer of 0 or more";
  return withSchema(
    () => ({ type: "integer", minimum }),
    (value, field) => {
      if (typeof value !== "number" || !Number.isInteger(value) || value < minimum)
        throw createInvalidInputError(field, expected, value);
      return Math.min(value, maximum);
    },
  );
}

export function createEnumValidator<const T extends string>(choices: readonly T[]): Validator<T> {
  const expected = `one of ${choices.map(previewValue).join(", ")}`;
  return withSchema(
    () => ({ type: "string", enum: choices }),
    (value, field) => {
      if (!choices.includes(value as T)) throw createInvalidInputError(field, expected, value);
      return value as T;
    },
  );
}

/** The validator returns a copy, so that the caller's later mutations do not affect a queued run. */
export function createArrayValidator<T>(validate: Validator<T>, maxLength: number = MAX_LIST_LENGTH): Validator<T[]> {
  return withSchema(
    () => ({ type: "array", items: getValidatorSchema(validate), maxItems: maxLength }),
    (value, field) => {
      if (!Array.isArray(value)) throw createInvalidInputError(field, "an array", value);
      if (value.length > maxLength) {
        const message = `${field} takes at most ${maxLength} items, but got ${value.length}.`;
        throw new PedelecError("MESSAGE_TOO_LARGE", message, { details: { field, limit: maxLength } });
      }
      return Array.from(value, (item, index) => validate(item, `${field}[${index}]`));
    },
  );
}

/** Every property is optional. The validator returns a copy without the `undefined` ones. */
export function createObjectValidator<T extends object>(validators: FieldValidators<T>): Validator<T> {
  const validatorsByName = new Map<string, Validator<unknown>>(Object.entries(validators));
  const getSchema = (): Schema => ({
    type: "object",
    properties: Object.fromEntries(
      [...validatorsByName].map(([name, validate]) => [name, getValidatorSchema(validate)]),
    ),
    additionalProperties: false,
  });
  return withSchema(getSchema, (value, field) => {
    const object = validateObject(value, field);
    const validated: Record<string, unknown> = {};
    for (const name in object) {
      if (object[name] === undefined) continue;
      const validate = validatorsByName.get(name);
      if (!validate) throw createUnknownOptionError(field, name, [...validatorsByName.keys()]);
      validated[name] = validate(object[name], `${field}.${name}`);
    }
    return validated as T;
  });
}

export function validateSize(bytes: number, limit: number, field: string): void {
  if (bytes <= limit) return;
  throw new PedelecError("MESSAGE_TOO_LARGE", `${field} takes at most ${limit / MIB} MiB, but got ${bytes} bytes.`, {
    details: { field, bytes, limit },
  });
}

/** Accepts a string of at most `limit` bytes in UTF-8. */
export function createTextValidator(limit: number): Validator<string> {
  return withSchema(
    () => ({ type: "string" }),
    (value, field) => {
      if (typeof value !== "string") throw createInvalidInputError(field, "a string", value);
      // A UTF-16 code unit takes at most three bytes in UTF-8, so most strings need not be measured.
      if (value.length * 3 > limit) validateSize(getUtf8Length(value), limit, field);
      return value;
    },
  );
}

/** Only browsers, which have no `Buffer`, need a copy of `text`. */
export function getUtf8Length(text: string): number {
  const { Buffer } = globalThis as { Buffer?: { byteLength(text: string): number } };
  return Buffer?.byteLength(text) ?? new TextEncoder().encode(text).length;
}

function createUnknownOptionError(field: string, name: string, knownNames: string[]): PedelecError {
  const message = `${field} has no option ${previewValue(name)}. Its settings are ${knownNames.join(", ")}.`;
  return new PedelecError("INVALID_INPUT", message, {
    details: { field: `${field}.${name.slice(0, MAX_PREVIEW_LENGTH)}` },
  });
}

/** Formats `value` briefly, without invoking its getters or `toString`. */
function previewValue(value: unknown): string {
  switch (typeof value) {
    case "string":
      return JSON.stringify(value.length > MAX_PREVIEW_LENGTH ? `${value.slice(0, MAX_PREVIEW_LENGTH)}…` : value);
    case "bigint":
      return `${value}n`;
    case "function":
      return "a function";
    case "object":
      if (value === null) return "null";
      return Array.isArray(value) ? "an array" : "an object";
    default:
      return String(value);
  }
}
