import { defineDataProperty } from "../primordials.ts";
import type { CallTool } from "./client.ts";

const { freeze } = Object;

/** Adds a function for each of `names` to `target`, and freezes it. */
export function defineToolFunctions(target: object, names: readonly string[], callTool: CallTool): object {
  for (let index = 0; index < names.length; index++) {
    const name = names[index] as string;
    defineDataProperty(target, name, (args?: unknown) => callTool(name, args));
  }
  return freeze(target);
}
