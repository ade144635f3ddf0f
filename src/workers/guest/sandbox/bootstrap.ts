/** Evaluated before any other module, so that a process that must re-execute has loaded nothing unnecessarily. */
import type { Confinement } from "../../wire.ts";
import { closeInheritedDescriptors } from "./inherited-descriptors.ts";
import { confineSpawnedWorker, type KernelLayers } from "./kernel.ts";
import { Libc } from "./libc.ts";
import { openUsageFiles, type UsageDescriptors } from "./proc.ts";

export const confinement: Confinement | undefined = guestThread ? undefined : JSON.parse(Deno.args[0] as string);

if (confinement) closeInheritedDescriptors(confinement);

/** For a spawned worker on Linux, which cannot open them once it is confined. */
export const usageFds: UsageDescriptors | undefined =
  confinement && confinement.placeholder === undefined && Deno.build.os === "linux"
    ? openUsageFiles(new Libc())
    : undefined;

/** Undefined in a thread, which inherits the layers, and in a fork server, whose forks confine themselves. */
export const kernelLayers: KernelLayers | undefined =
  confinement && confinement.placeholder === undefined ? confineSpawnedWorker(confinement) : undefined;
