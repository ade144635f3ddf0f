import { REGEXP_REPORT_PREFIX, type RegExpUse } from "../wire.ts";

/** Bounds the size of a checkpoint, and the time of its build. */
const MAX_REGEXP_COUNT = 512;
const MAX_LINE_LENGTH = 2 ** 14;

/** Reads the regular expressions that a profiling run has reported among its script's own output. */
export function parseRegExpReport(stdout: string): RegExpUse[] {
  return stdout
    .split(`\n${REGEXP_REPORT_PREFIX}`, MAX_REGEXP_COUNT + 1)
    .slice(1)
    .flatMap((text): RegExpUse[] => {
      try {
        const [source, flags, isWide] = JSON.parse(text.slice(0, MAX_LINE_LENGTH).split("\n", 1)[0] as string);
        return typeof source === "string" && typeof flags === "string" ? [[source, flags, isWide === true]] : [];
      } catch {
        return [];
      }
    });
}
