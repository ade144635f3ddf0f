import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Driver } from "../interfaces/driver.ts";
import { assertEqual, createList, createText, type Feature, type FeatureContext } from "./feature.ts";

const IDENTITY_SCRIPT = "export default (value) => value";
const SLEEP_SCRIPT = "export default (ms) => new Promise((resolve) => setTimeout(resolve, ms))";
/** Each request over HTTP has a connection of its own. */
const MAX_CONCURRENT_REQUESTS = 50;
const PAGE_SIZE = 1000;
/** The runs that the first round stored for the later ones, by the Workspace of the feature. */
const storedRunIds = new Map<string, Promise<string[]>>();

async function mapInBatches<Item, Result>(
  items: Item[],
  operation: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let index = 0; index < items.length; index += MAX_CONCURRENT_REQUESTS) {
    results.push(...(await Promise.all(items.slice(index, index + MAX_CONCURRENT_REQUESTS).map(operation))));
  }
  return results;
}

/** Completes a submitted run in each of `paths` through the SDK, unless an earlier round has. */
function storeRuns({ backend: { pedelec }, workspace }: FeatureContext, paths: string[]): Promise<string[]> {
  return storedRunIds.getOrInsertComputed(workspace, () =>
    mapInBatches(paths, async (path) => {
      mkdirSync(path, { recursive: true });
      const { runId } = await (await pedelec.openWorkspace(path)).submit("");
      return (await pedelec.getRun(runId, { waitMs: 60_000 })).runId;
    }),
  );
}

async function listAllRunIds(driver: Driver, cursor?: string): Promise<string[]> {
  const { runs, nextCursor } = await driver.listRuns(PAGE_SIZE, cursor);
  return [...runs.map(({ runId }) => runId), ...(nextCursor ? await listAllRunIds(driver, nextCursor) : [])];
}

export const STORED_RUN_FEATURES: Feature[] = [
  {
    name: "submit:count",
    size: 30,
    unit: "runs",
    excludedInterfaces: ["CLI"],
    prepare:
      ({ driver, size }) =>
      async () => {
        const inputs = createList(size, Number);
        const runIds = await mapInBatches(inputs, (input) => driver.submit(IDENTITY_SCRIPT, input));
        const runs = await mapInBatches(runIds, driver.getRun);
        return () =>
          assertEqual(
            runs.map(({ result }) => result?.value),
            inputs,
          );
      },
  },
  {
    name: "submit:size",
    size: 500,
    cliSize: 10,
    unit: "KiB",
    prepare({ driver, size }) {
      const input = createText(size);
      return async () => {
        const { result } = await driver.getRun(await driver.submit(IDENTITY_SCRIPT, input));
        return () => assertEqual(result?.value, input);
      };
    },
  },
  {
    name: "cancelRun",
    size: 30,
    unit: "runs",
    excludedInterfaces: ["CLI"],
    async prepare({ driver, size }) {
      const runIds = await mapInBatches(createList(size, Number), () => driver.submit(SLEEP_SCRIPT, 50_000));
      return async () => {
        // Newest first, or each cancellation would start a worker for the next run.
        const runs = await mapInBatches(runIds.toReversed(), driver.cancelRun);
        return () => assertEqual([...new Set(runs.map(({ errorCode }) => errorCode))], ["DENO_EXECUTION_CANCELLED"]);
      };
    },
  },
  {
    name: "listRuns",
    size: 150,
    unit: "runs",
    async prepare(context) {
      const expectedIds = await storeRuns(
        context,
        createList(context.size, () => context.workspace),
      );
      return async () => {
        const runIds = await listAllRunIds(context.driver);
        return () => assertEqual(runIds.sort(), expectedIds.toSorted());
      };
    },
  },
  {
    name: "getUsage",
    size: 10,
    unit: "Workspaces",
    async prepare(context) {
      const paths = createList(context.size, (index) => join(context.workspace, `${index}`)).sort();
      await storeRuns(context, paths);
      return async () => {
        const entries = await context.driver.getUsage();
        const ownPaths = entries
          .map(({ workspace }) => workspace)
          .filter((path) => path.startsWith(`${context.workspace}/`));
        return () => assertEqual(ownPaths.sort(), paths);
      };
    },
  },
];
