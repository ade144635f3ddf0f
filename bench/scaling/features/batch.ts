/** `pedelec batch`: with a pool of its own, with `--url` and with `--redis`. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { writeFiles } from "../../support/temp-directory.ts";
import type { TimedOperation } from "../timing.ts";
import {
  assertEqual,
  createList,
  createText,
  type Feature,
  type FeatureContext,
  NON_SDK_INTERFACES,
} from "./feature.ts";

const formatJsonLines = (values: unknown[]): string => values.map((value) => `${JSON.stringify(value)}\n`).join("");

/** Each job returns its input. The first `skippedCount` have a result from an earlier batch. */
function createBatchOperation(
  { backend, workspace }: FeatureContext,
  inputs: unknown[],
  skippedCount = 0,
): TimedOperation {
  const jobs = inputs.map((input, id) => ({ id, script: "export default (value) => value", input }));
  const earlierResults = createList(skippedCount, (id) => ({ id, ok: true, line: id + 1, result: { exitCode: 0 } }));
  writeFiles(workspace, { jobs: formatJsonLines(jobs), results: formatJsonLines(earlierResults) });
  const args = ["batch", join(workspace, "jobs"), "--workspace", workspace, "--strict"];
  if (skippedCount > 0) args.push("--resume", join(workspace, "results"));
  return async () => {
    const { exitCode, stdout, stderr } = await backend.executeCommand(args);
    return () => {
      assert.equal(exitCode, 0, stderr);
      const results = stdout
        .trimEnd()
        .split("\n")
        .map((line) => JSON.parse(line));
      assertEqual(
        results.sort((a, b) => a.id - b.id).map(({ result }) => result.value),
        inputs.slice(skippedCount),
      );
    };
  };
}

const FEATURES: Feature[] = [
  {
    name: "batch:lines",
    size: 150,
    unit: "jobs",
    prepare: (context) => createBatchOperation(context, createList(context.size, Number)),
  },
  {
    name: "batch:line-size",
    size: 1000,
    unit: "KiB",
    prepare: (context) => createBatchOperation(context, [createText(context.size)]),
  },
  {
    name: "batch:resume",
    size: 5000,
    unit: "jobs",
    prepare: (context) => createBatchOperation(context, createList(context.size, Number), context.size - 1),
  },
];

export const BATCH_FEATURES: Feature[] = FEATURES.map((feature) => ({
  ...feature,
  excludedInterfaces: NON_SDK_INTERFACES,
}));
