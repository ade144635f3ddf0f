import { resolve } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { readEntrypoint } from "../../agents/entrypoint.ts";
import { PedelecError } from "../../core/errors.ts";
import type { RunOutcome } from "../../core/run.ts";
import type { RunRequest, RunSettings, Service } from "../../core/service.ts";
import type { RuntimeModule } from "../../sdk/modules.ts";
import type { RunSubmitter } from "../../sdk/run-submitter.ts";
import type { Job } from "./job.ts";

const MAX_CACHED_WORKSPACES = 1024;
const QUEUE_FULL_RETRY_MS = 100;

/** The values of the fields that a job omits. */
export interface JobDefaults {
  /** Also the base of a job's relative `workspace`. */
  workspace: string;
  options: RunSettings;
  /** Applies only to the jobs that can have it: calls that are not `dedicated`. */
  reuse?: boolean;
  runtimeModules?: RuntimeModule[];
}

/** Turns jobs into runs. */
export class JobRunner {
  readonly #service: Service;
  readonly #submitter: RunSubmitter;
  readonly #defaults: JobDefaults;
  readonly #signal: AbortSignal;
  readonly #workspaces = new Map<string, string>();

  constructor(service: Service, submitter: RunSubmitter, defaults: JobDefaults, signal: AbortSignal) {
    this.#service = service;
    this.#submitter = submitter;
    this.#defaults = defaults;
    this.#signal = signal;
  }

  /** Opens the job's Workspace, and reads its file. */
  async createRequest({ source, workspace: path = ".", input, options }: Job): Promise<RunRequest> {
    const workspace = this.#workspaces.get(path) ?? (await this.openWorkspace(path));
    const code = "file" in source ? await readEntrypoint(this.#service, workspace, source.file) : source;
    const reuse = input !== undefined && !options.dedicated ? this.#defaults.reuse : undefined;
    return { workspace, ...code, input, options: { ...this.#defaults.options, reuse, ...options } };
  }

  async openWorkspace(path: string): Promise<string> {
    const workspace = await this.#service.openWorkspace(resolve(this.#defaults.workspace, path));
    if (this.#workspaces.size === MAX_CACHED_WORKSPACES) this.#workspaces.clear();
    this.#workspaces.set(path, workspace);
    return workspace;
  }

  /** Retries on `QUEUE_FULL`, which is safe because such a run never started. */
  async run(
    request: RunRequest,
    onStart: () => void,
    runtimeModules: unknown = this.#defaults.runtimeModules,
  ): Promise<RunOutcome> {
    for (;;) {
      try {
        return await this.#submitter.send(request, { signal: this.#signal, onStart }, runtimeModules);
      } catch (error) {
        if (!(error instanceof PedelecError && error.code === "QUEUE_FULL")) throw error;
        await delay(QUEUE_FULL_RETRY_MS);
      }
    }
  }
}
