import { join } from "node:path";
import { execa } from "execa";
import { computeTiming } from "../harness/load.ts";
import { addRatios, type CustomCase } from "../harness/measure.ts";
import { type Result, Sampler } from "../harness/sampler.ts";
import { CLI_PATH } from "../implementations/command.ts";
import { CLEAN_ENV } from "../launcher/run-process.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { small } from "./small.ts";

const PRINT_MAX_RSS = 'data:text/javascript,process.on("exit", () => console.error(process.resourceUsage().maxRSS))';
const IN_FLIGHT = 256;
/** Two sizes show whether peak memory grows with the number of lines. */
const LINE_COUNTS = [25_000, 100_000];

/** The small script on each line of a file, through `pedelec batch`, from its start to its exit. */
export const batch: CustomCase = {
  name: "batch",
  async measure() {
    await using baseline = await Sampler.openBaseline(small);
    // A batch cannot be divided into intervals, so the baseline is measured before and after each batch.
    const measureBaseline = async (): Promise<void> => {
      for (let round = 0; round < 2; round++) await baseline.recordInterval();
    };
    const batchResults: Result[] = [];
    await measureBaseline();
    for (const lineCount of LINE_COUNTS) {
      batchResults.push(await measureBatch(lineCount));
      await measureBaseline();
    }
    return addRatios([await baseline.getResult(), ...batchResults]);
  },
};

async function measureBatch(lineCount: number): Promise<Result> {
  const lines = Array.from({ length: lineCount }, (_, id) =>
    JSON.stringify({ id, script: small.createTask(id).script }),
  );
  using workspace = createTempDirectory(small.files);
  using directory = createTempDirectory({ "jobs.jsonl": lines.join("\n") });
  const args = ["--import", PRINT_MAX_RSS, CLI_PATH, "batch", "jobs.jsonl", "--workspace", workspace.path, "--strict"];

  const startTime = performance.now();
  const { stdout, stderr } = await execa(process.execPath, [...args, `--in-flight=${IN_FLIGHT}`], {
    cwd: directory.path,
    extendEnv: false,
    env: { ...CLEAN_ENV, PEDELEC_HOME: join(directory.path, "home") },
  });
  const durationMs = performance.now() - startTime;

  const latencies = new Map<number, number>();
  for (const line of stdout.split("\n")) {
    const { id, result } = JSON.parse(line);
    if (latencies.has(id) || result.stdout !== small.createTask(id).stdout)
      throw new Error(`Duplicate or incorrect result: ${line}`);
    latencies.set(id, result.queuedMs + result.durationMs);
  }
  if (latencies.size !== lineCount) throw new Error(`Expected ${lineCount} results, but got ${latencies.size}.`);
  return {
    implementation: `${lineCount} lines`,
    ...computeTiming(IN_FLIGHT, [{ durationMs, latencies: [...latencies.values()] }]),
    note: `peak memory ${Math.round(Number(stderr) / 1024)} MiB`,
  };
}
