/** The free space that scripts must leave. Host and guest both import this file, so it uses neither Node nor Deno. */

const { min } = Math;
const MAX_RESERVE_BYTES = 2 ** 28;
/** A script can write this much before the host has sampled it, so with less headroom the kernel must limit it. */
export const LOW_HEADROOM_BYTES: number = 2 ** 28;

/** The free space beyond the reserve, which is a quarter of a small file system. It is negative inside the reserve. */
export function computeHeadroomBytes(totalBytes: number, availableBytes: number): number {
  // A file system without a fixed size reports none.
  if (totalBytes === 0) return Infinity;
  return availableBytes - min(totalBytes / 4, MAX_RESERVE_BYTES);
}
