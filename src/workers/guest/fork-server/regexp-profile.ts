/**
 * V8 compiles a regular expression at its first use, so every run would compile it again. A profiling run lists those
 * that a script uses, and the builder compiles them into V8's cache. The list affects speed alone.
 */
import { REGEXP_REPORT_PREFIX, type RegExpUse } from "../../wire.ts";
import { createDictionary, exec, NativeRegExp, stringifyJson, uncurryGetter } from "../primordials.ts";
import { core } from "../runtime.ts";

const getSource = uncurryGetter(RegExp.prototype, "source");
const getFlags = uncurryGetter(RegExp.prototype, "flags");
const WIDE_CHARACTER = /[^\0-\xff]/;
const WIDE_SUBJECT = "\u0100";

/** The script can observe this, so its process must serve no real run. Every string method then calls `exec`. */
export function startRegExpProfile(): void {
  const reported = createDictionary<true>();
  RegExp.prototype.exec = function (this: RegExp, subject: string): RegExpExecArray | null {
    const use: RegExpUse = [getSource(this), getFlags(this), exec(WIDE_CHARACTER, subject) !== null];
    const line = stringifyJson(use);
    if (!reported[line]) core.print(`\n${REGEXP_REPORT_PREFIX}${line}\n`, false);
    reported[line] = true;
    return exec(this, subject);
  };
}

/** Expressions with the same source and flags share their code, of which V8 has one version for each string width. */
export function precompileRegExps(uses: readonly RegExpUse[]): void {
  for (let index = 0; index < uses.length; index++) {
    const use = uses[index] as RegExpUse;
    try {
      exec(new NativeRegExp(use[0], use[1]), use[2] ? WIDE_SUBJECT : "");
    } catch {
      // The script has printed a report of its own.
    }
  }
}
