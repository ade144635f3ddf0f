// The main thread must load this addon before any worker thread does.
import "isolated-vm";
import type { IsolateOptions } from "../threads/isolated-vm.ts";
import { openThreadPool } from "./thread-pool.ts";
import type { OpenPeer } from "./types.ts";

export const createOpener =
  (isolateOptions: IsolateOptions): OpenPeer =>
  async (options) =>
    openThreadPool("isolated-vm", { ...options, ...isolateOptions });
