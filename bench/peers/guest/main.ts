import { hostFiles } from "./globals.ts";
import type { GuestMain } from "./types.ts";

/** Adapts the default export of a workload's script. */
export const createMain =
  (handler: (input: unknown) => unknown): GuestMain =>
  async (input, readFile, writeFile) => {
    Object.assign(hostFiles, { readFile, writeFile });
    return JSON.stringify(await handler(JSON.parse(input)));
  };
