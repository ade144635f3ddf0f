import { PedelecError } from "../core/errors.ts";

/** Parses user-written JSON. `sourceName` identifies it in errors. */
export function parseJson(text: string, sourceName: string): unknown {
  // The decoder substitutes U+FFFD for malformed bytes, and a script that contains it would run with the wrong text.
  if (text.includes("\uFFFD")) {
    const advice = "Save it as UTF-8, or write \\ufffd if that character is meant.";
    throw new PedelecError("INVALID_INPUT", `${sourceName} has bytes that are not UTF-8. ${advice}`);
  }
  try {
    // Also drops the BOM left by concatenating files, which is not JSON whitespace.
    return JSON.parse(text.trim());
  } catch (cause) {
    throw new PedelecError("INVALID_INPUT", `${sourceName} is not JSON: ${formatSyntaxError(cause as Error, text)}`, {
      cause,
    });
  }
}

/** V8 gives an offset, or else quotes the text with its line breaks. An editor shows lines. */
function formatSyntaxError({ message }: Error, text: string): string {
  const trimmedLength = text.length - text.trimStart().length;
  const getLineNumber = (offset: string): number => text.slice(0, trimmedLength + Number(offset)).split("\n").length;
  const problem = message.replace(/\s+/g, " ");
  return text.includes("\n")
    ? problem.replace(/position (\d+).*/, (_, offset) => `line ${getLineNumber(offset)}`)
    : problem;
}
