/** Usage: `npm run bench:store -- kill [count] [seed]`, or `npm run bench:store -- list [count]`. */
import { Random } from "../test/support/random.ts";
import { runKillCheck } from "./run-store/kill-check.ts";
import { measureListing } from "./run-store/listing.ts";

const KILL_COUNT = 20;
const BASELINE_RECORD_COUNT = 10_000;

const [mode = "", ...numberTexts] = process.argv.slice(2);
const [count, seed = 1] = numberTexts.map(Number);
if (!["kill", "list"].includes(mode) || !numberTexts.every((text) => /^[1-9]\d*$/.test(text)))
  throw new Error("The arguments are `kill [count] [seed]` or `list [count]`, with positive integers.");

if (mode === "kill") {
  const random = new Random(seed);
  const getRandomInteger = (limit: number): number => random.below(limit);
  console.log(await runKillCheck({ runCount: count ?? 10_000, killCount: KILL_COUNT, getRandomInteger }));
} else {
  const results: Record<number, object> = {};
  for (const recordCount of [BASELINE_RECORD_COUNT, count ?? 1_000_000])
    results[recordCount] = await measureListing(recordCount);
  console.log("Median milliseconds for a page, by the number of records:", results);
}
