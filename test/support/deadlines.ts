import { onTestFinished, vi } from "vitest";

/**
 * Until the test ends, each timer of `timeoutMs` repeats until `isDue` returns true, and only then fires. This prevents
 * a run from timing out on a loaded machine before its script has reached the state under test.
 */
export function deferTimeouts(timeoutMs: number, isDue: () => boolean): void {
  const original = setTimeout;
  const spy = vi.spyOn(globalThis, "setTimeout").mockImplementation((callback, delay, ...args) => {
    if (delay !== timeoutMs) return original(callback, delay, ...args);
    const timer = setInterval(() => {
      if (!isDue()) return;
      clearInterval(timer);
      callback(...args);
    }, timeoutMs);
    return timer;
  });
  onTestFinished(() => spy.mockRestore());
}
