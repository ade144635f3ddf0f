import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, test } from "vitest";

/**
 * Declares tests that need a program which npm does not install, and gives them its path. Without the program they are
 * skipped with a message; under `CI` that is a failure.
 */
export function describeWith(program: string, title: string, declare: (path: string) => void): void {
  const path = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, program))
    .find((file) => existsSync(file));
  describe(title, () => {
    if (path) return declare(path);
    test(`needs ${program}`, ({ skip }) => {
      const cause = `${program} is not on the PATH`;
      if (process.env.CI) throw new Error(`${cause}, and under CI "${title}" may not be skipped`);
      // Not `console`, whose output some reporters hold back unless a test fails.
      process.stderr.write(`SKIPPED "${title}": ${cause}\n`);
      skip(cause);
    });
  });
}
