/**
 * Fails when a Deno upgrade adds or removes an API. Read the new API's source, guard it if neither a Deno permission
 * nor the Sandbox covers it, and then classify it in inventory.json.
 */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import { createConfinedClient } from "./harness.ts";
import inventory from "./inventory.json" with { type: "json" };

const CATEGORIES = [
  // Computes, or uses only the state, standard streams and open files of the script's own process.
  "no-io",
  // Deno checks a permission that a worker lacks, or has only for its Workspace.
  "deno-permission",
  // The Sandbox wraps this function, to validate its arguments, refuse it or return a fixed result.
  "sandbox-guard",
  // Does its I/O only through functions or methods that the Sandbox guards.
  "indirect-guard",
  // Undefined, a stub, or throws under `deno run` or in the Sandbox.
  "unavailable",
];

const classifiedEntries = Object.entries(inventory).flatMap(([namespace, categories]) =>
  Object.entries<string>(categories).flatMap(([category, members]) =>
    members.split(" ").map((member) => ({ namespace, category, member })),
  ),
);

test.each(["auto", "forked"])("every API that a script can reach is classified (kernel %s)", async (kernel) => {
  const directory = createTempDirectory();
  const workspace = await createConfinedClient(kernel)(directory);
  const { exitCode, stderr } = await workspace.run(
    readFileSync(join(import.meta.dirname, "inventory-script.js"), "utf8"),
  );
  expect(exitCode, stderr).toBe(0);
  const actual: Record<string, Record<string, boolean>> = JSON.parse(
    readFileSync(join(directory, "inventory.json"), "utf8"),
  );

  expect(Object.keys(actual).sort()).toEqual(Object.keys(inventory).sort());
  const actualNames = new Set(
    Object.entries(actual).flatMap(([namespace, members]) =>
      Object.keys(members).map((name) => `${namespace}.${name}`),
    ),
  );
  const classifiedNames = new Set(classifiedEntries.map(({ namespace, member }) => `${namespace}.${member}`));
  expect([...actualNames.difference(classifiedNames)], "unclassified APIs").toEqual([]);
  expect([...classifiedNames.difference(actualNames)], "removed APIs").toEqual([]);
  const unwrappedEntries = classifiedEntries.filter(
    ({ namespace, category, member }) => category === "sandbox-guard" && !actual[namespace][member],
  );
  expect(unwrappedEntries).toEqual([]);
});

test("each entry has exactly one known category", () => {
  expect(classifiedEntries.filter(({ category }) => !CATEGORIES.includes(category))).toEqual([]);
  const names = classifiedEntries.map(({ namespace, member }) => `${namespace}.${member}`);
  expect(new Set(names).size).toBe(names.length);
});
