import { PedelecError } from "./errors.ts";
import { MAX_FILE_BYTES } from "./limits.ts";
import {
  createArrayValidator,
  createInvalidInputError,
  createTextValidator,
  type Validator,
  validateObject,
  validateSize,
  validateString,
  withSchema,
} from "./validators.ts";

/** The result of preparing a Runtime Module. */
export interface PreparedModule {
  /** The SHA-256 of `code`, in hex. It is the module's identity. */
  hash: string;
  /** One ES module, which imports only `node:` built-ins and `pedelec:tools`. */
  code: string;
  /** A self-contained `index.d.ts`. Absent unless a type check or a Session requested it. */
  types?: string;
}

/** A prepared module, under the name by which a run imports it. */
export interface MountedModule extends PreparedModule {
  name: string;
}

const PACKAGE_SEGMENT = "[A-Za-z0-9][A-Za-z0-9._-]*";
const SUBPATH_SEGMENT = "[A-Za-z0-9_][A-Za-z0-9._-]*";
const MODULE_NAME = new RegExp(`^(?:@${PACKAGE_SEGMENT}/)?${PACKAGE_SEGMENT}(?:/${SUBPATH_SEGMENT})*$`);
const SHA256_HEX = /^[0-9a-f]{64}$/;
const MAX_MODULE_NAME_LENGTH = 1024;

export const validateModuleText: Validator<string> = createTextValidator(MAX_FILE_BYTES);

export const validateModuleName: Validator<string> = withSchema(
  () => ({ type: "string", pattern: MODULE_NAME.source, maxLength: MAX_MODULE_NAME_LENGTH }),
  (value, field) => {
    if (typeof value === "string" && value.length <= MAX_MODULE_NAME_LENGTH && MODULE_NAME.test(value)) return value;
    throw createInvalidInputError(
      field,
      `a name such as "tools", "@scope/tools" or "tools/csv", of up to ${MAX_MODULE_NAME_LENGTH} letters, digits, ".", "_" and "-"`,
      value,
    );
  },
);

export const validateMountedModule: Validator<MountedModule> = (value, field) => {
  const { name, hash, code, types } = validateObject(value, field);
  if (!SHA256_HEX.test(validateString(hash, `${field}.hash`)))
    throw createInvalidInputError(`${field}.hash`, "a SHA-256 in hex", hash);
  return {
    name: validateModuleName(name, `${field}.name`),
    hash: hash as string,
    code: validateModuleText(code, `${field}.code`),
    types: types === undefined ? undefined : validateModuleText(types, `${field}.types`),
  };
};

/** Also limits the total size of the modules, and requires unique names. */
export function createModuleListValidator<Module extends MountedModule>(
  validateModule: Validator<Module>,
): Validator<Module[]> {
  const validateList = createArrayValidator(validateModule);
  return (value, field) => {
    const modules = validateList(value, field);
    let totalLength = 0;
    for (const { code, types = "" } of modules) totalLength += code.length + types.length;
    validateSize(totalLength, MAX_FILE_BYTES, field);
    return validateUniqueNames(modules, field);
  };
}

/** Returns `items`, or throws `INVALID_INPUT` if two of them have the same name. */
export function validateUniqueNames<Item extends { name: string }>(items: Item[], field: string): Item[] {
  const names = new Set<string>();
  for (const { name } of items) {
    if (names.has(name)) {
      throw new PedelecError("INVALID_INPUT", `${field} has the name "${name}" twice.`, { details: { field, name } });
    }
    names.add(name);
  }
  return items;
}
