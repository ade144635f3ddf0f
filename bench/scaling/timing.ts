/** Performs the timed operation, and resolves to a function that verifies its result outside the timing. */
export type TimedOperation = () => Promise<() => unknown>;

/** The median of each operation at the first size that it was measured at. */
const firstSizeMedians = new Map<string, number>();

/**
 * Times `operations` in interleaved rounds, after one warm-up round, and prints the median of each. The first is the
 * baseline. Growth is the ratio to the same operation's median at its first `size`.
 */
export async function compareOperations(
  name: string,
  size: string,
  roundCount: number,
  operations: Record<string, TimedOperation>,
): Promise<void> {
  const entries = Object.entries(operations).map(([implementation, operation]) => ({
    implementation,
    operation,
    durations: [] as number[],
  }));
  for (let round = 0; round <= roundCount; round++) {
    for (const { operation, durations } of entries) {
      const startTime = performance.now();
      const verifyResult = await operation();
      if (round > 0) durations.push(performance.now() - startTime);
      await verifyResult();
    }
  }
  if (firstSizeMedians.size === 0)
    printLine("operation", "implementation", ["size", "median ms", "to baseline", "growth"]);
  let baselineMs: number | undefined;
  for (const { implementation, durations } of entries) {
    const medianMs = durations.sort((a, b) => a - b)[durations.length >> 1] as number;
    const key = `${name} ${implementation}`;
    const ratios = [baselineMs, firstSizeMedians.get(key)].map((referenceMs) => formatRatio(medianMs, referenceMs));
    printLine(name, implementation, [size, medianMs.toFixed(2), ...ratios]);
    baselineMs ??= medianMs;
    if (!firstSizeMedians.has(key)) firstSizeMedians.set(key, medianMs);
  }
}

function formatRatio(durationMs: number, referenceMs: number | undefined): string {
  return referenceMs === undefined ? "" : `${(durationMs / referenceMs).toFixed(2)}x`;
}

function printLine(name: string, implementation: string, cells: string[]): void {
  console.log(name.padEnd(15) + implementation.padEnd(22) + cells.map((cell) => cell.padStart(13)).join(""));
}
