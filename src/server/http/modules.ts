import { hash } from "node:crypto";
import { PedelecError } from "../../core/errors.ts";
import { type MountedModule, validateModuleName, validateModuleText } from "../../core/modules.ts";
import {
  createArrayValidator,
  createObjectValidator,
  getValidatorSchema,
  type Validator,
  validateObject,
  withSchema,
} from "../../core/validators.ts";

const validateFields = createObjectValidator<Partial<Omit<MountedModule, "hash">>>({
  name: validateModuleName,
  code: validateModuleText,
  types: validateModuleText,
});

/** The server computes the hash, because workers cache modules by it. */
const validateModule: Validator<MountedModule> = withSchema(
  () => ({ ...getValidatorSchema(validateFields), required: ["name", "code"] }),
  (value, field) => {
    if (validateObject(value, field).entry !== undefined) {
      const message = `${field}.entry is a path, which a service never resolves. Send the bundled JavaScript as code.`;
      throw new PedelecError("INVALID_INPUT", message, { details: { field: `${field}.entry` } });
    }
    const { name, code, types } = validateFields(value, field);
    const text = validateModuleText(code, `${field}.code`);
    return { name: validateModuleName(name, `${field}.name`), hash: hash("sha256", text), code: text, types };
  },
);

/** Validates the Runtime Modules of an HTTP request, which contain their source text. */
export const validateInlineModules: Validator<MountedModule[]> = createArrayValidator(validateModule);
