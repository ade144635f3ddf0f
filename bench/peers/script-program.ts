import { transformSync } from "oxc-transform";

/**
 * Converts a script of the `small` case to an expression whose value is a `GuestMain`. It provides only the APIs that
 * the script uses. oxc runs in-process and synchronously, which for a small script is much faster than IPC to esbuild.
 */
export function createScriptProgram(script: string): string {
  const { code, errors } = transformSync("script.ts", script);
  if (errors.length > 0) throw new SyntaxError(errors[0]?.message);
  return `(function (_input, readTextFileSync) {
"use strict";
let stdout = "";
const Deno = { readTextFileSync };
const console = { log(...values) { stdout += values.join(" ") + "\\n"; } };
{
${code}
}
return stdout;
})`;
}
