import { lstatSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { type ServiceProcess, startService } from "../implementations/service.ts";
import { listDescendants, readPssMb } from "../support/processes.ts";

const MIB = 2 ** 20;

/** The allowed growth of each peak between the two halves. The worker count varies, and each has five descriptors. */
export const GROWTH_TOLERANCE = {
  clientHeapMb: 4,
  serviceHeapMb: 4,
  serviceMb: 48,
  workers: 32,
  workersMb: 256,
  largestWorkerMb: 64,
  descriptors: 160,
  // The run store's write-ahead log grows and shrinks.
  stateKb: 8192,
};
/** Small, so that the run store reaches its bound early. */
const RETENTION_MB = 4;
export type Sample = typeof GROWTH_TOLERANCE;

/** Preloaded into the service. It collects garbage first, so that a leak of a few bytes per run is detectable. */
const HEAP_PROBE = `process.on("SIGUSR2", () => { gc(); console.log(process.memoryUsage().heapUsed); });`;

/** Starts a service whose resource usage can be sampled from /proc. Requires Linux. */
export async function startMonitoredService(
  root: string,
  apiHost: string,
): Promise<ServiceProcess & { takeSample(): Promise<Sample> }> {
  const NODE_OPTIONS = `--expose-gc --import=data:text/javascript,${encodeURIComponent(HEAP_PROBE)}`;
  // With fewer slots the pool reaches its steady state sooner, so its initial growth is not mistaken for a leak.
  const service = await startService(root, { NODE_OPTIONS }, [
    "--max-concurrent-runs",
    "8",
    "--retention-mb",
    `${RETENTION_MB}`,
    "--allow-net",
    apiHost,
  ]);
  const { pid, stateDirectory } = service;
  const takeSample = async (): Promise<Sample> => {
    process.kill(pid, "SIGUSR2");
    const serviceHeapBytes = Number(await service.readLine());
    globalThis.gc?.();
    const workers = listDescendants(pid);
    const stateFiles = readdirSync(stateDirectory, { recursive: true, encoding: "utf8" });
    const sizes = stateFiles.map((path) => lstatSync(join(stateDirectory, path), { throwIfNoEntry: false })?.size ?? 0);
    return {
      clientHeapMb: roundToTenths(process.memoryUsage().heapUsed / MIB),
      serviceHeapMb: roundToTenths(serviceHeapBytes / MIB),
      serviceMb: Math.round(readPssMb(pid)),
      workers: workers.length,
      workersMb: Math.round(sum(workers.map((worker) => readPssMb(worker.pid)))),
      largestWorkerMb: Math.round(Math.max(0, ...workers.map(({ residentMb }) => residentMb))),
      descriptors: readdirSync(`/proc/${pid}/fd`).length,
      stateKb: Math.round(sum(sizes) / 1024),
    };
  };
  return { ...service, takeSample };
}

const sum = (numbers: number[]): number => numbers.reduce((a, b) => a + b, 0);
const roundToTenths = (value: number): number => Math.round(value * 10) / 10;
