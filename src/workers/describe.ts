import { mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { DEFAULT_LIMITS } from "../core/limits.ts";
import { ForkServerPool } from "./fork-server/server-pool.ts";
import { readStartSettings } from "./pool.ts";
import { getDenoPath } from "./process/deno-binary.ts";
import { type LaunchSettings, launchWorker } from "./process/launch.ts";
import { Watchdog } from "./process/watchdog.ts";
import { Worker } from "./worker.ts";
import { assertDirectory } from "./workspace-directory.ts";

export interface RuntimeDescription {
  denoPath: string;
  denoVersion: string;
  /** The name of each active confinement layer. */
  confinement: string[];
  /** The reason, if checkpoints are unavailable. */
  checkpointFailure: string | undefined;
  /** False if `PEDELEC_START=spawn` gives each worker its own fork server. */
  sharesForkServers: boolean;
}

/** Starts a real worker in an empty directory, and returns what it reports. */
export async function describeRuntime(home: string): Promise<RuntimeDescription> {
  const settings = { home, denoPath: getDenoPath(), ...readStartSettings({ home }) };
  const workspace = await realpath(await mkdtemp(join(tmpdir(), "pedelec-")));
  const spec = { workspace, readOnly: true, dedicated: true, maxMemoryMb: DEFAULT_LIMITS.maxMemoryMb };
  const watchdog = new Watchdog();
  let failure = new PedelecError("DENO_RUNTIME_UNAVAILABLE", "Deno will not start: it was killed before it was ready.");
  try {
    const worker = new Worker(
      launchWorker(settings, spec),
      spec,
      { directoryId: assertDirectory(workspace), home },
      {
        onReady: (worker) => worker.kill("described"),
        onExit: (worker, _reason, error) => {
          watchdog.unwatch(worker);
          failure = error ?? failure;
        },
      },
    );
    watchdog.watch(worker);
    await worker.exited;
    if (!worker.runtimeInfo) throw failure;
    return {
      denoPath: settings.denoPath,
      denoVersion: worker.runtimeInfo.denoVersion,
      confinement: worker.runtimeInfo.confinement,
      checkpointFailure: await findCheckpointFailure(settings),
      sharesForkServers: settings.start !== "spawn",
    };
  } finally {
    await rm(workspace, { recursive: true });
  }
}

async function findCheckpointFailure(settings: LaunchSettings): Promise<string | undefined> {
  const forks = new ForkServerPool(settings, 0);
  return forks.getUnavailableReason(DEFAULT_LIMITS.maxMemoryMb).finally(() => forks.close());
}
