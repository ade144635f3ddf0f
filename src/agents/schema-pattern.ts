/** An escape, including a Unicode property or a code point; a Python named group; a quantifier; or one character. */
const TOKEN = /\\[pPu]\{[^}]*\}|\\.|\(\?P<|\{\d+(?:,\d*)?\}|./gsu;
const CLASS_ESCAPE = /^\\[dDsSwWpP]/;
const LEADING_FLAGS = /^\(\?([ims]+)\)/;

/** Tokens outside a character class that mean the same in PCRE, Python and Go, and that JavaScript spells otherwise. */
const TRANSLATIONS = new Map([
  ["\\A", "(?<![^])"],
  ["\\z", "(?![^])"],
  ["\\Z", "(?![^])"],
  ["(?P<", "(?<"],
  ["{", "\\{"],
  ["}", "\\}"],
  ["]", "\\]"],
]);

/**
 * Compiles a schema's `pattern` in Unicode mode. That mode rejects spellings that are common and unambiguous, such as
 * `[\w-.]` and `\_`, so they are rewritten first. Dropping the `u` flag instead would change the meaning of `\p{L}`.
 */
export function compilePattern(pattern: string): RegExp {
  const [flagGroup = "", flags = ""] = LEADING_FLAGS.exec(pattern) ?? [];
  const tokens = pattern.slice(flagGroup.length).match(TOKEN) ?? [];
  let isInClass = false;
  const translated = tokens.map((token, index) => {
    if (/^\\[^A-Za-z0-9]$/u.test(token)) return `\\u{${token.codePointAt(1)?.toString(16)}}`;
    if (!isInClass) {
      isInClass = token === "[";
      return TRANSLATIONS.get(token) ?? token;
    }
    isInClass = token !== "]";
    const bordersClassEscape = [tokens[index - 1], tokens[index + 1]].some((other) => CLASS_ESCAPE.test(other ?? ""));
    return token === "-" && bordersClassEscape ? "\\-" : token;
  });
  return new RegExp(translated.join(""), `u${flags}`);
}
