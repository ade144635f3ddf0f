import type { Output, Runner, Task } from "./types.ts";

const MAX_QUOTED_LENGTH = 2000;

/** One period of continuous load. */
export interface Interval {
  durationMs: number;
  /** Milliseconds from each run's submission to its result, including time in the queue. */
  latencies: number[];
}

export interface Timing {
  inFlight: number;
  runsPerSecond: number;
  p50Ms: number;
  p99Ms: number;
}

type TaskSource = () => Task | undefined;

/** Keeps `inFlight` tasks submitted until `getNextTask` returns undefined. Rejects if any output is incorrect. */
export async function measureInterval(
  run: Runner["run"],
  inFlight: number,
  getNextTask: TaskSource,
): Promise<Interval> {
  const latencies: number[] = [];
  const deferredChecks: (() => Promise<void>)[] = [];
  const runTask = async (task: Task): Promise<void> => {
    const submitTime = performance.now();
    const output = await run(task.script, task.directory, task.input);
    latencies.push(performance.now() - submitTime);
    const { normalizeStdout } = task;
    if (!normalizeStdout || output.exitCode !== task.exitCode) return assertOutput(task, output);
    deferredChecks.push(async () => assertOutput(task, { ...output, stdout: await normalizeStdout(output.stdout) }));
  };
  const runSequentially = async (): Promise<void> => {
    for (let task = getNextTask(); task; task = getNextTask()) await runTask(task);
  };

  const startTime = performance.now();
  await Promise.all(Array.from({ length: inFlight }, runSequentially));
  const durationMs = performance.now() - startTime;
  for (const runCheck of deferredChecks) await runCheck();
  return { durationMs, latencies };
}

/** Throughput is the total number of runs in `intervals`, divided by their total duration. */
export function computeTiming(inFlight: number, intervals: Interval[]): Timing {
  const latencies = intervals.flatMap((interval) => interval.latencies).sort((a, b) => a - b);
  const seconds = intervals.reduce((sum, interval) => sum + interval.durationMs, 0) / 1000;
  const getQuantile = (fraction: number): number => latencies[Math.ceil(fraction * latencies.length) - 1] ?? Number.NaN;
  return { inFlight, runsPerSecond: latencies.length / seconds, p50Ms: getQuantile(0.5), p99Ms: getQuantile(0.99) };
}

/** Returns the timing of a single interval. */
export async function applyLoad(run: Runner["run"], inFlight: number, getNextTask: TaskSource): Promise<Timing> {
  return computeTiming(inFlight, [await measureInterval(run, inFlight, getNextTask)]);
}

function assertOutput(task: Task, { stdout, exitCode, stderr = "" }: Output): void {
  if (stdout === task.stdout && exitCode === task.exitCode && stderr.includes(task.stderrIncludes ?? "")) return;
  const quoteJson = (value: unknown): string => JSON.stringify(value).slice(0, MAX_QUOTED_LENGTH);
  const expected = quoteJson({ exitCode: task.exitCode, stderrIncludes: task.stderrIncludes, stdout: task.stdout });
  const actual = quoteJson({ exitCode, stderr, stdout });
  throw new Error(`Incorrect output.\nScript: ${quoteJson(task.script)}\nExpected: ${expected}\nActual: ${actual}`);
}
