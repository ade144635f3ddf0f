import assert from "node:assert/strict";

// Otherwise the first access to a stack trace decodes 12 MiB of source maps into the heap, which looks like a leak.
process.setSourceMapsEnabled(false);

/** Throws if a resource's peak in the second half of `samples` exceeds that of the first by more than its `tolerance`. */
export function assertNoGrowth<Resource extends string>(
  samples: Record<Resource, number>[],
  tolerance: Record<Resource, number>,
): void {
  const midpoint = samples.length / 2;
  for (const resource of Object.keys(tolerance) as Resource[]) {
    const getPeak = (half: typeof samples): number => Math.max(...half.map((sample) => sample[resource]));
    const firstPeak = getPeak(samples.slice(0, midpoint));
    const secondPeak = getPeak(samples.slice(midpoint));
    assert(
      secondPeak <= firstPeak + tolerance[resource],
      `The peak of ${resource} grew from ${firstPeak} to ${secondPeak}, more than the tolerance of ${tolerance[resource]}`,
    );
  }
}
