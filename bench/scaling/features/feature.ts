import assert from "node:assert/strict";
import { inspect, isDeepStrictEqual } from "node:util";
import type { Backend } from "../interfaces/backend.ts";
import type { Driver, InterfaceName, ScriptRequest, ScriptResult } from "../interfaces/driver.ts";
import type { TimedOperation } from "../timing.ts";

export interface FeatureContext {
  backend: Backend;
  driver: Driver;
  /** The path of the driver's Workspace, which is empty before the first round of each size. */
  workspace: string;
  /** The host and port of the server in `mock-api.ts`. */
  apiHost: string;
  size: number;
  /** Distinct in every round, for inputs that must miss the caches. */
  seed: number;
}

export interface Feature {
  name: string;
  /** The smaller size. The larger is ten times that. */
  size: number;
  unit: string;
  /** The interfaces that do not offer the feature. */
  excludedInterfaces?: InterfaceName[];
  /** Replaces `size` on the command line, where the kernel limits an argument to 128 KiB. */
  cliSize?: number;
  /** Prepares one round, outside the timing. */
  prepare(context: FeatureContext): TimedOperation | Promise<TimedOperation>;
}

export const NON_SDK_INTERFACES: InterfaceName[] = ["HTTP", "CLI"];

/** Times one run. It must exit with code 0, and the fields of `expected` must equal those of its result. */
export function createRunOperation(
  { driver }: FeatureContext,
  request: ScriptRequest,
  expected: Partial<ScriptResult>,
): TimedOperation {
  return async () => {
    const result = await driver.run(request);
    return () => {
      assert.equal(result.exitCode, 0, result.stderr.slice(-2000));
      for (const [field, value] of Object.entries(expected)) assertEqual(result[field as keyof ScriptResult], value);
    };
  };
}

/** `assert.deepEqual` would spend minutes on the diff of two large values. */
export function assertEqual(actual: unknown, expected: unknown): void {
  if (isDeepStrictEqual(actual, expected)) return;
  const formatValue = (value: unknown): string => inspect(value, { maxArrayLength: 3, maxStringLength: 200 });
  throw new Error(`Expected ${formatValue(expected)}, but got ${formatValue(actual)}.`);
}

export function createList<Item>(length: number, createItem: (index: number) => Item): Item[] {
  return Array.from({ length }, (_, index) => createItem(index));
}

const TEXT_LINE = 'A "quoted" line, with a tab\t, a back\\slash, and é € 😀.'.padEnd(58, ".").concat("\n");

/** Returns about `kibibytes` KiB of lines that JSON must escape, with characters of every UTF-8 length. */
export function createText(kibibytes: number): string {
  return TEXT_LINE.repeat(Math.round((kibibytes * 1024) / Buffer.byteLength(TEXT_LINE)));
}

export function createRows(rowCount: number): { id: number; name: string; tags: string[] }[] {
  return createList(rowCount, (id) => ({ id, name: `row ${id}`, tags: ["a", "é"] }));
}
