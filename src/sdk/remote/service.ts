import { PedelecError } from "../../core/errors.ts";
import { DEFAULT_DRAIN_MS } from "../../core/limits.ts";
import { validateCloseOptions, validateFileBytes } from "../../core/request-validation.ts";
import type { Limits } from "../../core/run.ts";
import type { RunRequest, Service } from "../../core/service.ts";
import { createServiceMethods, isRunMethod } from "../../core/service-methods.ts";
import { captureTraceContext } from "../../core/spans.ts";
import { Channel } from "./channel.ts";
import { type RemoteOptions, validateRemoteOptions } from "./options.ts";

/**
 * Creates a proxy for a running `pedelec serve`. It connects on first use, and reconnects after a disconnection.
 *
 * @throws `INVALID_INPUT` if an option is invalid.
 */
export function createRemoteService(remoteOptions: RemoteOptions): Service {
  const settings = validateRemoteOptions(remoteOptions);
  const channel = new Channel(settings.url, settings.token);
  const remote = createServiceMethods((name, args) =>
    channel.call(name, isRunMethod(name) || name === "submit" ? addTraceContext(args) : args),
  );

  function sendRun<Result>(request: RunRequest, send: (request: RunRequest) => Promise<Result>): Promise<Result> {
    if (request.options?.runtimeFullAccess === true && !settings.runtimeFullAccess)
      return Promise.reject(createFullAccessError("run"));
    const options = applyDefaultLimits(request.options, settings.limits);
    // Declarations can be as large as the code, and only the type check reads them.
    const modules = options?.check ? request.modules : request.modules?.map(({ types: _, ...module }) => module);
    return send({ ...request, modules, options });
  }

  return {
    ...remote,
    onRun: (listener) => channel.subscribeToRuns(listener),
    attachThread: (threadId, client) => channel.attachThread(threadId, client),

    run: (request, hooks) => sendRun(request, (prepared) => remote.run(prepared, hooks)),
    submit: (request) => sendRun(request, remote.submit),

    // Also validated locally, because the service can reject an oversized file only after receiving all of it.
    uploadFile: async (file, bytes) => remote.uploadFile(file, validateFileBytes(bytes, "file")),

    async createThread(request) {
      if (request.runtimeFullAccess === true && !settings.runtimeFullAccess) throw createFullAccessError("Session");
      const { provider = settings.provider, limits } = request;
      return remote.createThread({ ...request, provider, limits: applyDefaultLimits(limits, settings.limits) });
    },

    async listProviders() {
      const providers = await remote.listProviders();
      if (settings.provider === undefined) return providers;
      return providers.map((info) => ({ ...info, isDefault: info.code === settings.provider }));
    },

    /** Drains only this client's runs. The service and its Threads keep running. */
    async close(options) {
      await channel.close(validateCloseOptions(options, "options").drainMs ?? DEFAULT_DRAIN_MS);
    },
  };
}

/** Adds the caller's active span to the request in `args[0]`, unless that names a parent already. */
function addTraceContext(args: readonly unknown[]): readonly unknown[] {
  const traceContext = captureTraceContext();
  return traceContext ? args.with(0, { traceContext, ...(args[0] as object) }) : args;
}

function createFullAccessError(subject: "run" | "Session"): PedelecError {
  const message = `A Full Access ${subject} also needs runtimeFullAccess: true on the client.`;
  return new PedelecError("INVALID_INPUT", message, { details: { field: "runtimeFullAccess" } });
}

function applyDefaultLimits<Options extends Partial<Limits>>(
  options: Options | undefined,
  defaults: Partial<Limits> | undefined,
): Options | undefined {
  if (!defaults) return options;
  const definedEntries = Object.entries(options ?? {}).filter(([, value]) => value !== undefined);
  return { ...defaults, ...Object.fromEntries(definedEntries) } as Options;
}
