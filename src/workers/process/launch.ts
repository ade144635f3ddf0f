import { mkdirSync } from "node:fs";
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import { dirname, join, relative } from "node:path";
import { lowerPriority } from "../../core/priority.ts";
import type { Job } from "../../core/run.ts";
import { getScopeKey } from "../../core/scope.ts";
import { ClaimTokens } from "../io/claim-tokens.ts";
import { getWorkerDirectoryRoot } from "../run-files/worker-directory.ts";
import { getHeapFlag } from "../usage/memory-limit.ts";
import { CHANNEL_FD, CLAIM_TOKENS_FD, type Confinement, FETCH_FD, TOOLS_FD } from "../wire.ts";
import { getHiddenDirectory } from "../workspace-directory.ts";
import { spawnDetached, unrefProcess } from "./child.ts";
import { DENO_ENV, getLocaleEnvironment } from "./environment.ts";
import type { GuestProcess, SpawnedProcess } from "./guest-process.ts";

/** The job fields that are constant for a process's lifetime. */
export type WorkerSpec = Pick<
  Job,
  "workspace" | "readOnly" | "maxMemoryMb" | "dedicated" | "threadId" | "toolNames" | "reuse"
> & {
  /** The run's `LANG`. ICU reads the locale once, when a process starts. */
  locale?: string;
};

export interface LaunchSettings {
  home: string;
  denoPath: string;
  /** For tests: `off` simulates a system without Landlock, and `exec` a Landlock ABI before 8. */
  kernel?: "auto" | "off" | "exec";
  /** `spawn` gives each worker a fork server of its own. `auto` differs from `fork` only for a first dedicated run. */
  start?: "auto" | "fork" | "spawn";
  /** `off` spawns a process for each fresh run. `verify` compares the memory with the checkpoint after each restore. */
  checkpoint?: "on" | "off" | "verify";
}

interface SpawnOptions {
  cwd: string;
  flags: string[];
  confinement: Pick<Confinement, "readOnly" | "placeholder" | "hidden" | "workerDirectory">;
  locale: string | undefined;
  hasStdin: boolean;
  env?: Record<string, string>;
  claimTokens: number | "pipe";
  hasTools: boolean;
}

/** Disable prompts, project configuration and the code cache. */
export const NO_PROJECT_FLAGS = ["--quiet", "--no-prompt", "--no-config", "--no-lock", "--no-code-cache"];
/** Also disable remote and npm imports. */
export const STANDALONE_FLAGS = [...NO_PROJECT_FLAGS, "--no-remote", "--no-npm"];

export function resolveGuestEntry(name: "init" | "main" | "preload" | "reaper" | "spawned" | "tools"): string {
  return createRequire(import.meta.url).resolve(`#guest/${name}.js`);
}

let guestDirectory: string | undefined;

/** Resolves it once, since every fork needs it. */
export function getGuestDirectory(): string {
  guestDirectory ??= dirname(resolveGuestEntry("main"));
  return guestDirectory;
}

/** Spawns a worker without checkpoints, in its Workspace. */
export function launchWorker(settings: LaunchSettings, spec: WorkerSpec, workerDirectory?: string): GuestProcess {
  const { workspace, readOnly, maxMemoryMb, locale, reuse } = spec;
  const v8Flags = [getHeapFlag(maxMemoryMb), getMinSemiSpaceFlag(maxMemoryMb)];
  const claimTokens = ClaimTokens.createInFile(settings.home);
  try {
    const spawned = spawnGuest(settings, {
      cwd: workspace,
      flags: [...getWorkspaceFlags(spec, settings.home), ...getAllowFlags(workerDirectory), v8Flags.join()],
      confinement: { readOnly, workerDirectory },
      locale,
      hasStdin: !reuse,
      claimTokens: claimTokens.reader,
      hasTools: getScopeKey(spec) !== undefined,
    });
    lowerPriority(spawned.pid);
    return { ...spawned, claimTokens, checkpoints: undefined, whenConnected: (listener) => listener() };
  } catch (error) {
    claimTokens.close();
    throw error;
  }
}

/** Starts a Deno that is granted only `placeholder`, a path that does not exist. */
export function launchForkServer(
  settings: LaunchSettings,
  { maxMemoryMb, hidden, locale }: { maxMemoryMb: number; hidden: string | undefined; locale?: string },
  placeholder: string,
): SpawnedProcess {
  const cwd = join(settings.home, "fork-servers");
  mkdirSync(cwd, { recursive: true, mode: 0o700 });
  const v8Flags = [
    getHeapFlag(maxMemoryMb),
    // Lets the guest say which code V8 is to compile whole.
    "--compile-hints-magic",
    // V8's helper threads would be missing from a fork. With a hyphen, Deno would also drop V8's main-thread tasks.
    "--single_threaded",
    // A restore writes to code pages.
    "--no-memory-protection-keys",
    // Every run starts with the checkpoint's heap. Whatever V8 was about to do then, it would do in every run.
    "--no-memory-reducer",
    "--no-flush-bytecode",
    `--initial-old-space-size=${Math.ceil(Math.min(128, maxMemoryMb / 2))}`,
    getMinSemiSpaceFlag(maxMemoryMb),
    // Optimized code is discarded with its run, so a short run gains from baseline code alone.
    "--always-sparkplug",
    "--invocation-count-for-turbofan=10000",
    // Without helper threads, a loop that has entered Maglev's code never leaves it for Turbofan's.
    "--no-maglev",
  ];
  return spawnGuest(settings, {
    cwd,
    flags: [
      ...getAllowFlags(placeholder),
      // Landlock and symlink validation limit each fork to its own directory there.
      ...getAllowFlags(getWorkerDirectoryRoot(settings.home)),
      ...getDenyFlags(hidden),
      v8Flags.join(),
    ],
    locale,
    hasStdin: false,
    confinement: { readOnly: false, placeholder, hidden },
    // Lazy binding would repeat in every run. With rseq the kernel writes to memory that a restore compares.
    env: { LD_BIND_NOW: "1", GLIBC_TUNABLES: "glibc.pthread.rseq=0" },
    claimTokens: "pipe",
    hasTools: true,
  });
}

function spawnGuest(
  { denoPath, kernel = "auto" }: LaunchSettings,
  spawn: SpawnOptions,
): SpawnedProcess & Pick<GuestProcess, "fetchFrames"> {
  const { cwd, flags, claimTokens, hasTools, locale, hasStdin } = spawn;
  const extraFds = [CHANNEL_FD, CLAIM_TOKENS_FD, ...(hasTools ? [TOOLS_FD] : []), FETCH_FD];
  const env = {
    ...getLocaleEnvironment(),
    ...(locale !== undefined && { LC_ALL: locale }),
    ...DENO_ENV,
    ...spawn.env,
    DENO_EXTRA_STDIO_FDS: extraFds.join(),
    SQLITE_TMPDIR: ".",
  };
  // The guest needs FFI and `sys` to set itself up, and revokes them before its first run.
  const args = [
    "run",
    ...STANDALONE_FLAGS,
    "--ignore-env",
    // Scripts see variables of their own. The guest sets this one, so that V8 follows it.
    "--allow-env=TZ",
    "--allow-ffi",
    "--allow-sys",
    ...flags,
    resolveGuestEntry(spawn.confinement.placeholder === undefined ? "spawned" : "main"),
  ];
  const confinement: Confinement = {
    ...spawn.confinement,
    hostPid: process.pid,
    kernel,
    argv: [denoPath, ...args],
    env,
  };
  // SIGINT must reach only the host, which may drain its runs. The guest sets a parent-death signal.
  const spawned = spawnDetached(denoPath, [...args, JSON.stringify(confinement)], {
    cwd,
    env,
    stdio: [hasStdin ? "pipe" : "ignore", "pipe", "pipe", "pipe", claimTokens, hasTools ? "pipe" : "ignore", "pipe"],
  });
  const { child, pipes, exited } = spawned;
  unrefProcess(spawned);
  return {
    pid: child?.pid,
    stdin: hasStdin ? pipes[0] : undefined,
    stdout: pipes[1] as Socket,
    stderr: pipes[2] as Socket,
    channel: pipes[CHANNEL_FD] as Socket,
    toolAnswers: hasTools ? pipes[TOOLS_FD] : undefined,
    fetchFrames: pipes[FETCH_FD] as Socket,
    exited,
    kill: () => void child?.kill("SIGKILL"),
  };
}

/**
 * A worker then starts, and executes a short run, without a garbage collection. An early first scavenge also finds most
 * objects alive, after which V8 allocates their kind in the old space.
 */
function getMinSemiSpaceFlag(maxMemoryMb: number): string {
  return `--min-semi-space-size=${Math.ceil(Math.min(16, maxMemoryMb / 64))}`;
}

function getWorkspaceFlags({ workspace, readOnly }: WorkerSpec, home: string): string[] {
  const hidden = getHiddenDirectory(workspace, home) && `./${relative(workspace, home)}`;
  return [
    // "." and not the path, which Deno would split at its commas.
    "--allow-read=.",
    ...(readOnly ? [] : ["--allow-write=."]),
    ...getDenyFlags(hidden),
  ];
}

function getAllowFlags(path: string | undefined): string[] {
  return path === undefined ? [] : [`--allow-read=${path}`, `--allow-write=${path}`];
}

/** Symlink validation hides the state directory too, so a path that Deno would split can do without these. */
function getDenyFlags(hidden: string | undefined): string[] {
  return hidden && !hidden.includes(",") ? [`--deny-read=${hidden}`, `--deny-write=${hidden}`] : [];
}
