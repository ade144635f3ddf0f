import {
  type MountedModule,
  type PreparedModule,
  validateModuleName,
  validateMountedModule,
  validateUniqueNames,
} from "../core/modules.ts";
import {
  createArrayValidator,
  createObjectValidator,
  type Validator,
  validateBoolean,
  validateObject,
  validatePath,
  validateString,
} from "../core/validators.ts";
import type { Mounter } from "../modules/mounter.ts";

export interface RuntimeModuleOptions {
  /** The specifier that scripts import: `tools`, `@scope/tools` or `tools/csv`. It must be unique within a run. */
  name: string;
  /** A path, a `file:` URL or a package. It is resolved from the working directory, or under Vite from the caller's file. */
  entry: string | URL;
  /** What the module is for. A Session requires it, and shows it to its Agent. */
  description?: string;
  /** An example of importing and using the module. A Session requires it, and shows it to its Agent. */
  usage?: string;
  /**
   * Tells the Agent to send short scripts that use the module on stdin, without saving them first.
   *
   * @defaultValue `false`
   */
  preferStdinExecution?: boolean;
}

/** A declared module. It has either `entry`, or the `prepared` bundle that the Vite plugin substituted for it. */
export interface RuntimeModule<Name extends string = string> extends Omit<RuntimeModuleOptions, "entry"> {
  name: Name;
  entry?: string;
  prepared?: PreparedModule;
}

/** The fields that a Session requires of a module. */
type AgentHints = Required<Pick<RuntimeModuleOptions, "description" | "usage">>;

/** A module that a Session accepts. */
export type AgentModuleDefinition<Name extends string = string> = RuntimeModule<Name> & AgentHints;

const validateFields = createObjectValidator<Partial<RuntimeModule>>({
  name: validateModuleName,
  entry: (value, field) => validatePath(value instanceof URL ? value.href : value, field),
  prepared: (value, field) => {
    const { hash, code, types } = validateMountedModule({ ...validateObject(value, field), name: "prepared" }, field);
    return { hash, code, types };
  },
  description: validateString,
  usage: validateString,
  preferStdinExecution: validateBoolean,
});

const validateModule: Validator<RuntimeModule> = (value, field) => {
  const module = validateFields(value, field);
  if (!module.prepared) validatePath(module.entry, `${field}.entry`);
  return { ...module, name: validateModuleName(module.name, `${field}.name`) };
};

export const validateModules: Validator<RuntimeModule[]> = (value, field) =>
  validateUniqueNames(createArrayValidator(validateModule)(value, field), field);

/**
 * Declares code that scripts may import by name. No file is read until a run lists the module in `runtimeModules`.
 *
 * @throws {PedelecError} `INVALID_INPUT` if `name` or `entry` is missing or invalid, or an option is unknown.
 * @example
 * ```ts
 * const yaml = defineRuntimeModule({ name: "yaml", entry: "yaml" });
 * await workspace.run(`import { parse } from "yaml"; console.log(parse("a: 1"));`, { runtimeModules: [yaml] });
 * ```
 */
export function defineRuntimeModule<const Name extends string>(
  options: RuntimeModuleOptions & AgentHints & { name: Name },
): AgentModuleDefinition<Name>;
/** Declares a module for direct runs, which need no `description` or `usage`. */
export function defineRuntimeModule<const Name extends string>(
  options: RuntimeModuleOptions & { name: Name },
): RuntimeModule<Name>;
export function defineRuntimeModule(options: RuntimeModuleOptions): RuntimeModule {
  return Object.freeze(validateModule(options, "module"));
}

/** Validates `declared`, throwing synchronously, and prepares each module, with its declarations if `types` is set. */
export function mountModules(
  mounter: Mounter,
  declared: unknown,
  field: string,
  types: boolean,
): Promise<MountedModule[]> {
  const modules = validateModules(declared, field);
  return Promise.all(
    modules.map(({ name, entry, prepared }) =>
      prepared ? { name, ...prepared } : mounter(name, entry as string, types),
    ),
  );
}
