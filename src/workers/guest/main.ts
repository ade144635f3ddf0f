/** The guest's entry: for a spawned worker, for a fork server, and for each thread that a script starts. */
import { confinement, kernelLayers, usageFds } from "./sandbox/bootstrap.ts";
import { startSpawnedWorker } from "./spawned-worker.ts";
import { startThread } from "./threads/thread.ts";

/** The bundle evaluates a required module on first use. This one opens libc and reserves memory as it loads. */
declare function require(path: "./fork-server/server.ts"): typeof import("./fork-server/server.ts");

export const started: Promise<void> | undefined = start();

function start(): Promise<void> | undefined {
  if (guestThread) return startThread(guestThread);
  if (kernelLayers) startSpawnedWorker(kernelLayers, usageFds);
  else if (includesForkServer && confinement) require("./fork-server/server.ts").startForkServer(confinement);
}
