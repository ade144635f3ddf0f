import { SingleBar } from "cli-progress";
import type { ResultWriter } from "./results.ts";

const REDRAW_INTERVAL_MS = 100;
const CLEAR_LINE = "\r\x1b[K";

/**
 * Draws on stderr until the returned function is called. The jobs are not counted in advance, so
 * `estimateProgress` returns the completed fraction. A pipe has no such estimate, and gets no bar.
 */
export function showProgress(
  results: ResultWriter,
  estimateProgress: ((resultCount: number) => number) | undefined,
): () => void {
  const counts = "{done} done, {failed} failed, {rate}/s";
  const bar = new SingleBar({
    format: estimateProgress ? `[{bar}] {percentage}%  ${counts}` : counts,
    barsize: 24,
    linewrap: true,
    forceRedraw: true,
  });
  const startTime = performance.now();
  const update = (): void => {
    const { resultCount: done, failedCount: failed } = results;
    bar.update(estimateProgress?.(done) ?? 0, {
      done,
      failed,
      rate: Math.round((1000 * done) / (performance.now() - startTime)),
    });
  };
  bar.start(1, 0, { done: 0, failed: 0, rate: 0 });
  if (process.stdout.isTTY) results.beforeWrite = () => process.stderr.write(CLEAR_LINE);
  const timer = setInterval(update, REDRAW_INTERVAL_MS);
  return () => {
    clearInterval(timer);
    results.flush();
    update();
    bar.stop();
  };
}
