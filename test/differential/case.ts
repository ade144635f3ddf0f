import type { Files } from "../../bench/support/temp-directory.ts";

/** Scripts that run in order, in one Workspace that starts with `files`. Deno provides the expected output. */
export interface Case {
  name: string;
  files?: Files;
  runs: string[];
  /** The error message intentionally differs from Deno's, so stderr must only match this wherever Deno's is not empty. */
  stderrPattern?: RegExp;
  /** Deno itself fails or crashes, so no process can be reused. */
  endsProcess?: boolean;
}

export const joinLines = (...parts: string[]): string => parts.join("\n");

export const DATA_FILES: Files = { "data.txt": "one\ntwo\n" };

export const COUNTER_FILES: Files = {
  "counter.ts": "let n: number = 0; export const next = () => ++n; console.log('loaded');",
};
