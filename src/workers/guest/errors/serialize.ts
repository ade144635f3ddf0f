import { keys, NativeError, slice, stringifyJson } from "../primordials.ts";
import { core, isObject, type PropertyBag } from "../runtime.ts";
import { formatThrown } from "./format.ts";

const MAX_ERROR_PROPERTY_CHARACTERS = 65_536;
/** A chain of causes may be circular. */
const MAX_CAUSE_DEPTH = 8;

/**
 * Returns the JSON of `details.error`. It omits a property that is not serializable or exceeds the size limit. Without
 * `includesProperties`, it reads only `name`, `message` and `stack`, and so calls none of the script's other getters.
 */
export function serializeThrown(thrown: unknown, includesProperties: boolean, depth = 0): string {
  const source: PropertyBag = isObject(thrown)
    ? thrown
    : { __proto__: null, message: typeof thrown === "string" ? thrown : formatThrown(thrown) };
  let members = "";
  const addMember = (name: string, getJson: () => string | undefined): void => {
    const maxLength = MAX_ERROR_PROPERTY_CHARACTERS - members.length - name.length;
    try {
      const text = getJson();
      if (text !== undefined && text.length <= maxLength) members += `,${stringifyJson(name)}:${text}`;
    } catch {
      // It is circular, holds a BigInt, or is behind a getter that throws.
    }
  };
  const names = includesProperties ? keys(source) : [];
  for (let index = 0; index < names.length; index++) {
    const name = names[index] as string;
    if (name === "name" || name === "message" || name === "stack" || name === "cause") continue;
    addMember(name, () => stringifyJson(source[name]));
  }
  // The `cause` that a constructor sets is not enumerable, and nor are the message and stack of an error in it.
  if (includesProperties && depth < MAX_CAUSE_DEPTH) {
    addMember("cause", () => {
      const { cause } = source;
      const isError = core.isNativeError(cause) || cause instanceof NativeError;
      return isError ? serializeThrown(cause, true, depth + 1) : stringifyJson(cause);
    });
  }
  const readText = (name: string, fallback: string): string => {
    try {
      const value = source[name];
      return stringifyJson(typeof value === "string" ? slice(value, 0, MAX_ERROR_PROPERTY_CHARACTERS) : fallback);
    } catch {
      return stringifyJson(fallback);
    }
  };
  return `{"name":${readText("name", "Error")},"message":${readText("message", "")},"stack":${readText("stack", "")}${members}}`;
}
