/** A worker with no checkpoint: a process for one fresh run, or for one `reuse` instance. */
import { createDelimiter, DELIMITER_BYTES, Flag, type RunDelimiter } from "../wire.ts";
import { Channel, createChannelState } from "./channel.ts";
import { type CpuTime, installCpuUsage } from "./cpu-usage.ts";
import { installFileSizeLimit, setFileSizeLimitEnabled } from "./file-size-limit.ts";
import { Guest } from "./guest.ts";
import { abortProcess } from "./runner.ts";
import { core } from "./runtime.ts";
import type { KernelLayers } from "./sandbox/kernel.ts";
import type { UsageDescriptors } from "./sandbox/proc.ts";
import { KernelUsageMeter, PortableUsageMeter, USAGE_MEMORY_BYTES, type UsageMeter } from "./usage-meter.ts";

const STDOUT_RID = 1;
const STDERR_RID = 2;

export function startSpawnedWorker(kernel: KernelLayers, usageFds: UsageDescriptors | undefined): void {
  const channel = new Channel(createChannelState(), () => abortProcess(0));
  const boot = channel.readBootMessage();
  const guest = new Guest(channel, kernel, boot.hidden);
  const meter: UsageMeter = usageFds
    ? new KernelUsageMeter(usageFds, new Uint8Array(USAGE_MEMORY_BYTES))
    : new PortableUsageMeter();
  if (Deno.build.os === "linux") installFileSizeLimit();
  let firstRunCpuTime: CpuTime | undefined;
  installCpuUsage(() => firstRunCpuTime ?? meter.startCpuTime);
  const formatDelimiter = (delimiter: RunDelimiter): Uint8Array => {
    meter.measure(delimiter);
    return channel.formatDelimiter(delimiter);
  };
  const exitProcess = (delimiter: RunDelimiter): never => {
    delimiter.flags |= Flag.Exiting;
    try {
      core.writeSync(STDOUT_RID, formatDelimiter(delimiter));
    } catch {
      // The script has closed stdout, so the host uses its own samples.
    }
    return abortProcess(delimiter.exitCode);
  };
  Deno.permissions.revokeSync({ name: "ffi" });
  guest.applyIdentity(guest.createIdentity({ ...boot, workspace: Deno.cwd() }));
  guest.start({
    takeJob() {
      for (;;) {
        const job = channel.readJob();
        if (!channel.claimJob(job)) continue;
        setFileSizeLimitEnabled(job.isDiskLow === true);
        if (firstRunCpuTime) return job;
        meter.start();
        firstRunCpuTime = meter.startCpuTime;
        core.writeSync(STDOUT_RID, formatDelimiter(createDelimiter(0, Flag.Baseline, 0, 0)));
        return job;
      }
    },
    onMainCompiled() {},
    connectStdin: ({ sequence }) => channel.sendRequest({ type: "stdin", sequence }),
    reportRun(delimiter) {
      const { physicalTotal, external } = core.memoryUsage();
      delimiter.retainedMb = (physicalTotal + external) / 2 ** 20;
      const record = formatDelimiter(delimiter);
      meter.startFromLatestMeasurement();
      if (core.writeSync(STDERR_RID, record) + core.writeSync(STDOUT_RID, record) < 2 * DELIMITER_BYTES)
        abortProcess(0);
    },
    finishRun: exitProcess,
    exitProcess,
  });
  guest.reportReady();
}
