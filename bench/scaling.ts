// Measures how costs grow. An argument selects a comparison, an interface, a feature, or the features with a prefix.
import { parseArgs } from "node:util";
import { measureListing, measureUpload } from "./scaling/files.ts";
import { FEATURES, measureGrowth } from "./scaling/growth.ts";
import { INTERFACE_NAMES } from "./scaling/interfaces/driver.ts";
import { measureMemory } from "./scaling/memory.ts";
import { measureSessions } from "./scaling/sessions.ts";
import { measureStartup } from "./scaling/startup.ts";
import { measureStats } from "./scaling/stats.ts";
import { readTreeCpuMs } from "./support/cpu-clock.ts";

/** These have baselines of their own or take minutes, and run only on request. */
const COMPARISONS: Record<string, () => Promise<void>> = {
  start: measureStartup,
  sessions: measureSessions,
  listing: measureListing,
  upload: measureUpload,
  stats: measureStats,
  memory: measureMemory,
};

const { positionals: names, values } = parseArgs({
  allowPositionals: true,
  options: { scale: { type: "string", default: "1" }, cpu: { type: "boolean" } },
});
const scale = Number(values.scale);
if (!(scale > 0)) throw new Error(`--scale takes a positive number, but got "${values.scale}".`);
const getPrefix = (featureName: string): string => featureName.replace(/:.*/, "");
const featureNames = FEATURES.flatMap(({ name }) => [getPrefix(name), name]);
const knownNames = new Set([...Object.keys(COMPARISONS), ...INTERFACE_NAMES, ...featureNames]);
const unknownName = names.find((name) => !knownNames.has(name));
if (unknownName) throw new Error(`Unknown name "${unknownName}". Expected any of: ${[...knownNames].join(", ")}.`);

const comparisons = names.flatMap((name) => COMPARISONS[name] ?? []);
for (const compare of comparisons) await compare();

if (comparisons.length === 0 || comparisons.length < names.length) {
  const features = FEATURES.filter(({ name }) => names.includes(name) || names.includes(getPrefix(name)));
  const interfaceNames = INTERFACE_NAMES.filter((name) => names.includes(name));
  const isCorrect = await measureGrowth({
    features: features.length > 0 ? features : FEATURES,
    interfaceNames: interfaceNames.length > 0 ? interfaceNames : [...INTERFACE_NAMES],
    scale,
    readClock: values.cpu ? readTreeCpuMs : () => performance.now(),
  });
  if (!isCorrect) process.exitCode = 1;
}
