import type { Socket } from "node:net";
import { join } from "node:path";
import { PedelecError } from "../../core/errors.ts";
import type { Job } from "../../core/run.ts";
import { createInvalidInputError } from "../../core/validators.ts";
import { type DetachedProcess, spawnDetached } from "../process/child.ts";
import { DENO_ENV, getHostEnvironment, getJobLocale } from "../process/environment.ts";
import type { SpawnedProcess } from "../process/guest-process.ts";
import { type LaunchSettings, NO_PROJECT_FLAGS } from "../process/launch.ts";
import type { Reaper } from "../process/reaper.ts";
import { getHeapFlag } from "../usage/memory-limit.ts";
import { CHANNEL_FD, TOOLS_FD } from "../wire.ts";
import { writeImportMap } from "./import-map.ts";

/** How long pipes may stay open after the exit. Only a child that has left the process group can hold them. */
const DRAIN_TIMEOUT_MS = 50;

/** Linux's `MAX_ARG_STRLEN`. */
const MAX_ARGS_BYTES = 128 * 1024;

/** Rejects options that a plain `deno run -A` cannot support. */
export function validateFullAccessJob({ readOnly, trackChanges, reuse, stdin, file, args }: Job): void {
  for (const [name, value] of Object.entries({ readOnly, trackChanges, reuse })) {
    if (value) throw createInvalidInputError(`options.${name}`, "false in a Full Access run", value);
  }
  if (stdin !== undefined && file === undefined) {
    const message =
      "A Full Access run takes options.stdin only for a script file, since Deno reads inline code from stdin.";
    throw new PedelecError("INVALID_INPUT", message, { details: { field: "options.stdin" } });
  }
  if (args.some((arg) => arg.includes("\0")) || Buffer.byteLength(args.join(" ")) >= MAX_ARGS_BYTES) {
    const message = "A Full Access run's arguments must be under 128 KiB in all, and hold no NUL. Use a file instead.";
    throw new PedelecError("INVALID_INPUT", message, { details: { field: "args" } });
  }
}

/** Starts `deno run -A` on a job, as the leader of a process group that is killed when it exits. */
export function launchFullAccess({ home, denoPath }: LaunchSettings, job: Job, reaper: Reaper): SpawnedProcess {
  const directory = join(home, "full-access");
  const imports = writeImportMap(join(directory, "runs"), job);
  const { FORCE_COLOR: _color, ...hostEnv } = getHostEnvironment();
  const flags = ["-A", ...NO_PROJECT_FLAGS, `--import-map=${imports.url}`, getHeapFlag(job.maxMemoryMb)];
  if (imports.preloadUrl) flags.push(`--preload=${imports.preloadUrl}`);
  if (job.format === "commonjs") flags.push("--ext=cts");
  const locale = getJobLocale(job);
  let spawned: DetachedProcess;
  try {
    spawned = spawnDetached(denoPath, ["run", ...flags, job.file ?? "-", ...job.args], {
      cwd: job.workspace,
      env: {
        ...hostEnv,
        ...(locale !== undefined && { LC_ALL: locale }),
        ...DENO_ENV,
        DENO_DIR: join(directory, "deno"),
        PWD: job.workspace,
        DENO_EXTRA_STDIO_FDS: `${CHANNEL_FD},${TOOLS_FD}`,
      },
      stdio: ["pipe", "pipe", "pipe", "pipe", "ignore", "pipe"],
    });
  } catch (error) {
    void imports.remove();
    throw error;
  }
  const pid = spawned.child?.pid;
  const [stdin, stdout, stderr, channel, , toolAnswers] = spawned.pipes as unknown as Pipes;
  const pipes = [stdin, stdout, stderr, channel, toolAnswers];
  if (job.file === undefined) stdin.end(job.script);

  let group = pid;
  const kill = (): void => {
    try {
      if (group) process.kill(-group, "SIGKILL");
    } catch {
      // ESRCH: the group has no process left.
    }
  };
  let drainTimer: NodeJS.Timeout | undefined;
  if (pid) reaper.add(pid);
  spawned.child?.once("exit", () => {
    kill();
    reaper.delete(pid as number);
    group = undefined;
    // The immediate lets a host that was blocked read what is in the pipes first.
    drainTimer = setTimeout(() => setImmediate(() => pipes.map((pipe) => pipe.destroy())), DRAIN_TIMEOUT_MS);
  });
  const exited = spawned.exited.finally(() => {
    clearTimeout(drainTimer);
    return imports.remove();
  });
  return { pid, stdin: job.file === undefined ? undefined : stdin, stdout, stderr, channel, toolAnswers, exited, kill };
}

type Pipes = [Socket, Socket, Socket, Socket, null, Socket];
