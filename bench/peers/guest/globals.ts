// Globals that bare engines lack. esbuild injects each one only into the bundles that refer to it.
import type { HostFiles } from "./types.ts";

export const hostFiles = {} as HostFiles;

export const self = globalThis;

/** The workloads print nothing, but packages keep a reference to `console` as their default logger. */
export const console = { log(): void {}, warn(): void {}, error(): void {} };

export const Deno = {
  readTextFile: async (path: string): Promise<string> => hostFiles.readFile(path),
  writeTextFile: async (path: string, text: string): Promise<void> => hostFiles.writeFile(path, text),
};

interface Timer {
  isCancelled: boolean;
}

/** Ignores the delay: the workloads use timers only to yield, and a microtask is the cheapest way to do that. */
export function setTimeout(callback: (...args: unknown[]) => void, _delayMs?: number, ...args: unknown[]): Timer {
  const timer = { isCancelled: false };
  void Promise.resolve().then(() => timer.isCancelled || callback(...args));
  return timer;
}

export function clearTimeout(timer?: Timer): void {
  if (timer) timer.isCancelled = true;
}

const BASE64_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/** Requires valid `base64` without whitespace. */
export function atob(base64: string): string {
  if (globalThis.atob) return globalThis.atob(base64);
  let binary = "";
  let bits = 0;
  let bitCount = 0;
  for (let index = 0; index < base64.length && base64[index] !== "="; index++) {
    bits = ((bits & 0xff) << 6) | BASE64_ALPHABET.indexOf(base64.charAt(index));
    bitCount += 6;
    if (bitCount < 8) continue;
    bitCount -= 8;
    binary += String.fromCharCode((bits >> bitCount) & 0xff);
  }
  return binary;
}
