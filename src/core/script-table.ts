/**
 * The first line of a Runtime Module's bundle lists the scripts that it passes to `eval`, for files that need sloppy
 * mode. A checkpoint compiles them beforehand, and V8's cache then serves each run's `eval`.
 */
export const SCRIPT_TABLE_NAME = "$pedelec_scripts";
/** Has V8 compile a script's functions with it, where the flag `--compile-hints-magic` is set. */
export const EAGER_COMPILE_HINT = "//# allFunctionsCalledOnLoad\n";
const PREFIX = `var ${SCRIPT_TABLE_NAME}=`;

export function formatScriptTable(scripts: string[]): string {
  return `${PREFIX}${JSON.stringify(scripts)};`;
}

export function parseScriptTable(bundle: string): string[] {
  return bundle.startsWith(PREFIX) ? JSON.parse(bundle.slice(PREFIX.length, bundle.indexOf(";\n"))) : [];
}
