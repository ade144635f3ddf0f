/** Times each feature at a size and at ten times that size, through each interface that offers it. */
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { type Column, printCells, printHeader } from "../harness/report.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { BATCH_FEATURES } from "./features/batch.ts";
import { CODE_FEATURES } from "./features/code.ts";
import type { Feature, FeatureContext } from "./features/feature.ts";
import { FILE_FEATURES } from "./features/files.ts";
import { startMockApi } from "./features/mock-api.ts";
import { NETWORK_FEATURES } from "./features/network.ts";
import { RUN_INPUT_FEATURES } from "./features/run-inputs.ts";
import { STORED_RUN_FEATURES } from "./features/stored-runs.ts";
import { TOOL_FEATURES } from "./features/tools.ts";
import { startBackend } from "./interfaces/backend.ts";
import type { InterfaceName } from "./interfaces/driver.ts";

export const FEATURES: Feature[] = [
  ...RUN_INPUT_FEATURES,
  ...FILE_FEATURES,
  ...TOOL_FEATURES,
  ...NETWORK_FEATURES,
  ...CODE_FEATURES,
  ...STORED_RUN_FEATURES,
  ...BATCH_FEATURES,
];

const SIZE_FACTOR = 10;
/** Noise and the processor's caches can take a linear cost this far. */
const MAX_LINEAR_GROWTH = 15;
const ROUND_COUNT = { min: 2, max: 5 };
/** No further round starts after this time. */
const ROUNDS_BUDGET_MS = 600;
const COLUMNS: Column[] = [
  { title: "Feature", width: 22 },
  { title: "Interface", width: 9 },
  { title: "n", width: 16 },
  { title: "n, ms", width: 7, isNumeric: true },
  { title: "10n, ms", width: 7, isNumeric: true },
  { title: "Growth", width: 6, isNumeric: true },
  { title: "Note", width: 4 },
];

let latestSeed = 0;

export interface GrowthOptions {
  features: Feature[];
  interfaceNames: InterfaceName[];
  /** Multiplies every size. */
  scale: number;
  /** Returns elapsed or CPU time in milliseconds. */
  readClock(): number;
}

/** Resolves to whether every operation gave the expected result. */
export async function measureGrowth({ features, interfaceNames, scale, readClock }: GrowthOptions): Promise<boolean> {
  let isCorrect = true;
  await using api = await startMockApi();
  printHeader(COLUMNS);
  for (const interfaceName of interfaceNames) {
    using root = createTempDirectory();
    await using backend = await startBackend(interfaceName, root.path, [api.host]);
    const createContext = async (size: number): Promise<FeatureContext> => {
      const workspace = mkdtempSync(join(root.path, "workspace-"));
      return { backend, driver: await backend.createDriver(workspace), workspace, apiHost: api.host, size, seed: 0 };
    };
    for (const feature of features.filter(({ excludedInterfaces }) => !excludedInterfaces?.includes(interfaceName))) {
      const size = (interfaceName === "CLI" && feature.cliSize) || Math.ceil(feature.size * scale);
      const labels = [feature.name, interfaceName, `${size} ${feature.unit}`];
      try {
        const contexts = [await createContext(size), await createContext(size * SIZE_FACTOR)];
        const [smallMs, largeMs] = (await measureFastestRounds(feature, contexts, readClock)) as [number, number];
        const growth = largeMs / smallMs;
        const cells = [smallMs, largeMs, growth].map((value) => value.toFixed(1));
        printCells([...labels, ...cells, growth > MAX_LINEAR_GROWTH ? "superlinear?" : ""], COLUMNS);
      } catch (error) {
        isCorrect = false;
        printCells([...labels, "", "", "", `failed: ${(error as Error).message}`], COLUMNS);
      }
    }
  }
  return isCorrect;
}

/** Returns the least time for each context. That excludes the first round's start of a worker. */
async function measureFastestRounds(
  feature: Feature,
  contexts: FeatureContext[],
  readClock: () => number,
): Promise<number[]> {
  const leastDurations = contexts.map(() => Infinity);
  const deadline = performance.now() + ROUNDS_BUDGET_MS;
  for (let round = 0; round < (performance.now() < deadline ? ROUND_COUNT.max : ROUND_COUNT.min); round++) {
    for (const [index, context] of contexts.entries()) {
      const operation = await feature.prepare({ ...context, seed: ++latestSeed });
      const startTime = readClock();
      const verifyResult = await operation();
      leastDurations[index] = Math.min(leastDurations[index] as number, readClock() - startTime);
      await verifyResult();
    }
  }
  return leastDurations;
}
