import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Worker } from "node:worker_threads";
import { execa, execaSync } from "execa";
import { Pedelec } from "pedelec-runtime";
import { CLI_PATH } from "../implementations/command.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import type { MemoryCgroup } from "./cgroup.ts";
import type { QuietReport } from "./quiet-tenant.ts";
import { type NoisyTenant, SCENARIOS } from "./scenarios.ts";

export interface BenchmarkOptions {
  /** Multiplies the sizes and counts of the scenarios. */
  scale: number;
  cgroup?: MemoryCgroup;
  /** Mounts a tmpfs for the scenario that fills a disk, which needs root. */
  mountsDisk?: boolean;
  /** Rejects the current scenario, after which everything is released. */
  signal?: AbortSignal;
}

export interface ScenarioResult extends QuietReport {
  name: string;
  /** The noisy tenant's outcomes. */
  outcomes: string[];
  isServiceAlive: boolean;
  /** The service process's peak resident size during the scenario, without its children. */
  servicePeakMb: number;
}

const MAX_DESCRIPTORS = 512;
const DISK_SIZE = "32m";
/** $1 is the cgroup's `cgroup.procs`, or empty. Every write to /dev/full fails as on a full disk. */
const LAUNCH_SCRIPT = `set -e; [ -z "$1" ] || echo $$ >"$1"; shift; ulimit -n ${MAX_DESCRIPTORS}; exec "$@" 2>/dev/full`;

/** Runs each scenario against one service on loopback, while a second tenant makes small calls. Requires Linux. */
export async function* runScenarios(options: BenchmarkOptions): AsyncGenerator<ScenarioResult> {
  const { scale, cgroup, mountsDisk, signal } = options;
  await using resources = new AsyncDisposableStack();
  const root = resources.use(createTempDirectory()).path;
  for (const name of ["noisy", "quiet", "disk"]) mkdirSync(join(root, name));
  const hasDisk = mountsDisk && mountTmpfs(join(root, "disk"), resources);
  const { url, token, pid, isAlive } = await startService(root, cgroup, resources);

  const connect = (clientToken: string): Pedelec =>
    resources.adopt(new Pedelec({ url, token: clientToken }), (client) => client.close({ drainMs: 0 }));
  const operator = connect(token);
  const createTenant = async (name: string) => ({
    url,
    path: join(root, name),
    token: await operator.createToken({ workspace: name }),
  });
  const openWorkspace = ({ token, path }: { token: string; path: string }) => connect(token).openWorkspace(path);
  const noisy = await createTenant("noisy");
  const tenant: NoisyTenant = {
    ...noisy,
    workspace: await openWorkspace(noisy),
    smallDisk: hasDisk ? await openWorkspace(await createTenant("disk")) : undefined,
    scale: (fullSize) => Math.ceil(fullSize * scale),
  };
  const quietTenant = new Worker(new URL("quiet-tenant.ts", import.meta.url), {
    workerData: await createTenant("quiet"),
    execArgv: [],
  });
  resources.defer(async () => void (await quietTenant.terminate()));
  await once(quietTenant, "message");

  const aborted = new Promise<string[]>((resolve) => signal?.addEventListener("abort", () => resolve([])));
  for (const { name, run } of SCENARIOS) {
    const outcomes = await Promise.race([run(tenant).catch((error) => [error.code ?? error.message]), aborted]);
    signal?.throwIfAborted();
    quietTenant.postMessage("report");
    const [report] = (await once(quietTenant, "message")) as [QuietReport];
    yield {
      name,
      outcomes,
      ...report,
      isServiceAlive: isAlive(),
      servicePeakMb: isAlive() ? takePeakMemoryMb(pid) : 0,
    };
    if (!isAlive()) return;
  }
}

/** Reads the peak, and resets it. */
function takePeakMemoryMb(pid: number): number {
  const peakKb = Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);
  writeFileSync(`/proc/${pid}/clear_refs`, "5");
  return Math.round(peakKb / 1024);
}

function mountTmpfs(path: string, resources: AsyncDisposableStack): boolean {
  const { failed } = execaSync("mount", ["-t", "tmpfs", "-o", `size=${DISK_SIZE}`, "tmpfs", path], { reject: false });
  if (!failed) resources.defer(() => void execaSync("umount", ["--lazy", path]));
  return !failed;
}

async function startService(
  root: string,
  cgroup: MemoryCgroup | undefined,
  resources: AsyncDisposableStack,
): Promise<{ url: string; token: string; pid: number; isAlive(): boolean }> {
  const token = randomUUID();
  const env = { PEDELEC_HOME: resources.use(createTempDirectory()).path, PEDELEC_TOKEN: token };
  const command = [process.execPath, CLI_PATH, "serve", "--host", "127.0.0.1", "--port", "0", "--workspace-root", root];
  const child = execa("sh", ["-c", LAUNCH_SCRIPT, "sh", cgroup?.procsPath ?? "", ...command], { env, reject: false });
  let hasExited = false;
  const exited = child.finally(() => {
    hasExited = true;
  });
  resources.defer(async () => {
    child.kill();
    await exited;
  });
  const { value: url } = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
  if (url === undefined) throw new Error(`The service did not start: ${(await exited).message}`);
  return { url, token, pid: child.pid as number, isAlive: () => !hasExited };
}
