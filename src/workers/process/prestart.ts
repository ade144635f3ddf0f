/** Lets a command that will execute one run start its worker first, so that Deno starts while the host is loading. */
import { getScopeKey } from "../../core/scope.ts";
import { WorkerDirectory } from "../run-files/worker-directory.ts";
import { assertDirectory } from "../workspace-directory.ts";
import { getDenoPath } from "./deno-binary.ts";
import type { GuestProcess } from "./guest-process.ts";
import { type LaunchSettings, launchWorker, type WorkerSpec } from "./launch.ts";

export interface PrestartedWorker {
  guest: GuestProcess;
  workerDirectory: WorkerDirectory | undefined;
}

const workersByKey = new Map<string, PrestartedWorker>();

/** Spawns a worker for `takePrestartedWorker`. Disposing of the result kills the worker, unless it has been taken. */
export function prestartWorker(home: string, spec: WorkerSpec): Disposable {
  const settings = { home, denoPath: getDenoPath() };
  const key = getLaunchKey(settings, spec, assertDirectory(spec.workspace));
  const workerDirectory = WorkerDirectory.create(home);
  const guest = launchWorker(settings, spec, workerDirectory?.path);
  workersByKey.set(key, { guest, workerDirectory });
  const discardWorker = (): void => {
    if (!workersByKey.delete(key)) return;
    guest.kill();
    guest.claimTokens.close();
    void workerDirectory?.remove();
  };
  // Its output is lost by then, so the pool must spawn another to report why Deno fails.
  void guest.exited.then(discardWorker);
  return { [Symbol.dispose]: discardWorker };
}

/** Returns the prestarted worker, if `launchWorker` would start an identical one. */
export function takePrestartedWorker(
  settings: LaunchSettings,
  spec: WorkerSpec,
  directoryId: string,
): PrestartedWorker | undefined {
  const key = getLaunchKey(settings, spec, directoryId);
  const worker = workersByKey.get(key);
  workersByKey.delete(key);
  return worker;
}

function getLaunchKey({ home, denoPath, kernel }: LaunchSettings, spec: WorkerSpec, directoryId: string): string {
  const { workspace, readOnly, maxMemoryMb, locale, reuse } = spec;
  const scope = getScopeKey(spec);
  return JSON.stringify([home, denoPath, kernel, directoryId, workspace, readOnly, maxMemoryMb, locale, !reuse, scope]);
}
