import type { MountedModule } from "../core/modules.ts";
import type { RunHooks, RunOutcome } from "../core/run.ts";
import type { RunRequest, Service, SubmitRequest } from "../core/service.ts";
import type { Mounter } from "../modules/mounter.ts";
import { mountModules } from "./modules.ts";

/** Submits runs to a Service once their modules are prepared. Runs that have modules are submitted in call order. */
export class RunSubmitter {
  readonly #service: Service;
  readonly #mounter: Mounter;
  #pendingCount = 0;
  #lastSubmission: Promise<unknown> = Promise.resolve();

  constructor(service: Service, mounter: Mounter) {
    this.#service = service;
    this.#mounter = mounter;
  }

  get hasPendingRuns(): boolean {
    return this.#pendingCount > 0;
  }

  /** Resolves when every pending run has been submitted, or has failed. */
  waitForPendingRuns(): Promise<unknown> {
    return this.#lastSubmission;
  }

  /** Prepares a Session's modules, which need their declaration files. */
  mountWithTypes(declarations: unknown, field: string): Promise<MountedModule[]> {
    return mountModules(this.#mounter, declarations, field, true);
  }

  send(request: RunRequest, hooks: RunHooks, declarations: unknown): Promise<RunOutcome> {
    if (declarations === undefined) return this.#service.run(request, hooks);
    return this.#sendWithModules(request, declarations, hooks.signal, (full) => this.#service.run(full, hooks));
  }

  sendDetached(request: SubmitRequest, declarations: unknown): Promise<{ runId: string }> {
    if (declarations === undefined) return this.#service.submit(request);
    return this.#sendWithModules(request, declarations, undefined, (full) => this.#service.submit(full));
  }

  #sendWithModules<Result>(
    request: RunRequest,
    declarations: unknown,
    signal: AbortSignal | undefined,
    sendRequest: (request: RunRequest) => Promise<Result>,
  ): Promise<Result> {
    const modulesPromise = mountModules(
      this.#mounter,
      declarations,
      "options.runtimeModules",
      request.options?.check === true,
    );
    const prerequisites = Promise.allSettled([modulesPromise, this.#lastSubmission]).then(() => {});
    return new Promise((resolve, reject) => {
      // The Service rejects and records an aborted run, for which it needs no modules.
      const cancel = (): void => resolve(sendRequest(request));
      if (signal?.aborted) return cancel();
      signal?.addEventListener("abort", cancel, { once: true });
      this.#pendingCount++;
      this.#lastSubmission = prerequisites
        .then(() => modulesPromise)
        .finally(() => signal?.removeEventListener("abort", cancel))
        .then((modules) => {
          if (!signal?.aborted) resolve(sendRequest({ ...request, modules }));
        })
        .catch(reject)
        .finally(() => this.#pendingCount--);
    });
  }
}
