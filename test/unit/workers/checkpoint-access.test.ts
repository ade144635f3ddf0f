import { expect, test } from "vitest";
import { CheckpointAccess } from "../../../src/workers/fork-server/checkpoint-access.ts";
import { createJob } from "../scheduler/fake-pool.ts";

const job = createJob("run", { modules: [{ name: "m", hash: "hash", code: "" }] });
const MODULES = { id: 1, kind: "modules", stepCount: 1, stepsCpuTimeMs: 100 };
const CHEAP_IMAGE = { id: 2, kind: "imports", stepCount: 1, stepsCpuTimeMs: 5 };

/** `importsCheckpoint` is the cache's answer for any script with imports. */
function createAccess(importsCheckpoint) {
  const findForModules = (_job, imports) => (imports.length > 0 ? importsCheckpoint : MODULES);
  return new CheckpointAccess({ findForModules, isPending: () => false }, false, async () => true);
}

test.each([
  ["an image of cheap imports is for a first job, and for repeats", CHEAP_IMAGE, [2, 1, 1, 1, 1, 2]],
  ["an image of expensive imports is for every job", { ...CHEAP_IMAGE, stepsCpuTimeMs: 100 }, [2, 2, 2, 2, 2, 2]],
  ["an overlay is for every job", { ...CHEAP_IMAGE, image: MODULES }, [2, 2, 2, 2, 2, 2]],
])("%s", (_, checkpoint, expectedIds) => {
  const access = createAccess(checkpoint);
  expect([1, 5, 10, 11, 12, 13].map((sequence) => access.selectForImports(job, sequence, ["m"]))).toEqual(expectedIds);
});

test.each([
  [CHEAP_IMAGE, false],
  [{ ...CHEAP_IMAGE, stepCount: 0 }, true],
  [MODULES, true],
])("with the checkpoint %j, hasImpureImports is %s", (checkpoint, expected) => {
  const access = createAccess(checkpoint);
  access.selectForImports(job, 1, ["m"]);
  expect(access.hasImpureImports).toBe(expected);
});
