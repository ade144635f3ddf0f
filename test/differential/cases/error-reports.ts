import { type Case, joinLines } from "../case.ts";

const INVALID_MODULES = {
  "early-error.js": "let a = 1; let a = 2;",
  "early-error.ts": "type A = 1;\nlet a = 1; let a = 2;",
  "parse-error.js": "const = 1;",
  "parse-error.ts": "const = 1;",
  "missing-file.js": `"./none.js";\nimport "./none.js";`,
  "missing-export.js": `import { x } from "./empty.js";`,
  "throws.js": `throw new Error("x");`,
  "unknown.txt": "",
};

/** What Deno prints for an error: the message, a source excerpt with a caret, and the frames. */
export const errorReports: Case[] = [
  ...Object.entries(INVALID_MODULES).map(([name, source]) => ({
    name: `import of ${name}`,
    files: { [name]: source, "empty.js": "" },
    runs: [`import "./${name}";`, `try { await import("./${name}"); } catch (e) { console.log(e.stack, e.code); }`],
  })),
  {
    name: "hint for a missing extension",
    files: { "a.ts": `` },
    runs: [`try { await import("./a"); } catch (e) { console.log(e.message); }`],
  },
  { name: "invalid JSON module", files: { "a.json": "{a" }, runs: [`import "./a.json" with { type: "json" };`] },
  {
    name: "causes and aggregated errors",
    runs: [
      `throw new Error("a\\nb", { cause: new AggregateError([new Error("q"), 1], "z") });`,
      `const e = new Error("a"); e.cause = e; throw e;`,
    ],
  },
  {
    name: "errors that were modified",
    runs: [
      `const e = new Error("a"); e.stack = "x\\ny"; throw e;`,
      `const e = new Error("a"); e.stack; e.message = "b"; throw e;`,
    ],
  },
  { name: "a syntax error that the parser finds twice", runs: [`(~x) = 1;`] },
  { name: "the origin of evaluated code in TypeScript", runs: [`type A = 1;\n\n(0, eval)("throw new Error('x')");`] },
  {
    name: "errors of built-ins",
    runs: [`Deno.readTextFileSync("no");`, `throw new DOMException("a", "AbortError");`, `throw "a'b";`],
  },
  {
    name: "excerpts with tabs, CRLF, wide characters and a long line",
    runs: [`type A = 1;\r\n\t"é😀"; throw new Error("x");\r\n`, `"${"x".repeat(150)}"; throw new Error("x");`],
  },
  {
    name: "stalled await after types and in an import",
    files: {
      "a.ts": joinLines(
        "type A = 1;",
        "async function f() { await 0; }",
        "export const v: A = await new Promise(() => {});",
      ),
    },
    runs: [`import "./a.ts"; await 0;`],
  },
  {
    name: "stalled await among several has no position",
    runs: [`await 0; await new Promise(() => {});`],
    stderrPattern: /^error: Top-level await promise never resolved\n$/,
  },
];
