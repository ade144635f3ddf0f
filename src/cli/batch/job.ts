import { serializeCallInput } from "../../core/contents.ts";
import { PedelecError } from "../../core/errors.ts";
import {
  createInvalidInputError,
  type Validator,
  validateObject,
  validatePath,
  validateString,
} from "../../core/validators.ts";
import { parseJson } from "../json.ts";
import { type Line, MAX_LINE_LENGTH } from "./lines.ts";

/** Identifies a job in its result. */
export interface JobLabel {
  id: string | number | null;
  line: number;
}

export interface Job {
  label: JobLabel;
  source: { script: string } | { file: string };
  workspace?: string;
  /** JSON text, which makes the job a `call`. */
  input?: string;
  runtimeModules?: unknown;
  /** The line's other fields, which the Service validates. */
  options: Record<string, unknown>;
}

export interface InvalidJob {
  label: JobLabel;
  error: unknown;
}

/** Never throws. */
export function parseJob({ number, text }: Line): Job | InvalidJob {
  const name = `line ${number}`;
  let label: JobLabel = { id: null, line: number };
  try {
    if (text === undefined) {
      const problem = `${name} is longer than ${MAX_LINE_LENGTH} characters.`;
      throw new PedelecError("MESSAGE_TOO_LARGE", `${problem} Keep data in files, and have the script read them.`);
    }
    if (text.trimStart().startsWith("[")) {
      const advice = "Give one job a line, as `jq -c '.[]'` makes of an array.";
      throw new PedelecError("INVALID_INPUT", `${name} takes an object, but starts an array. ${advice}`);
    }
    const { id, script, file, workspace, input, runtimeModules, ...options } = validateObject(
      parseJson(text, name),
      name,
    );
    if (id !== undefined && id !== null) label = { id: validateId(id, `${name}: id`), line: number };
    if ((script === undefined) === (file === undefined)) {
      throw new PedelecError("INVALID_INPUT", `${name} takes either a "script" or a "file".`);
    }
    return {
      label,
      source:
        file === undefined
          ? { script: validateString(script, `${name}: script`) }
          : { file: validatePath(file, `${name}: file`) },
      workspace: workspace === undefined ? undefined : validatePath(workspace, `${name}: workspace`),
      input: input === undefined ? undefined : serializeCallInput(input),
      runtimeModules,
      options,
    };
  } catch (error) {
    return { label, error };
  }
}

/** A larger number was rounded when it was read, and could identify another job. */
const validateId: Validator<string | number> = (value, field) => {
  if (typeof value === "string" || (typeof value === "number" && Math.abs(value) <= Number.MAX_SAFE_INTEGER)) {
    return value;
  }
  throw createInvalidInputError(field, "a string, or a number below 2^53", value);
};
