import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { delimiter, dirname, isAbsolute } from "node:path";
import { getHostEnvironment } from "../../workers/process/environment.ts";
import { Reaper } from "../../workers/process/reaper.ts";
import { createAgentCliSymlinks } from "./cli-symlinks.ts";
import type { LaunchSettings, ResolvedProvider } from "./resolved-provider.ts";

const STDERR_TAIL_LENGTH = 4096;
const GRACE_PERIOD_MS = 1000;

/** Shared by all providers, and closed with the last. */
let sharedReaper: { reaper: Reaper; referenceCount: number } | undefined;

/** Returns where a provider's command is looked up. A relative entry would find programs that a script wrote. */
export function getSearchDirectories(searchPath = ""): string[] {
  return [...searchPath.split(delimiter).filter(isAbsolute), dirname(process.execPath)];
}

/** A provider and its process group. It does not keep the host alive, and does not outlive it. */
export class ProviderProcess {
  readonly child: ChildProcessWithoutNullStreams;
  /** Resolves when its process group has exited and its output has been read. */
  readonly exitDescription: Promise<string>;
  stderrTail = "";
  #hasExited = false;

  constructor(provider: ResolvedProvider, settings: LaunchSettings) {
    const env = { ...getHostEnvironment(), ...provider.env, ...provider.getLaunchEnv?.(settings) };
    const PATH = [createAgentCliSymlinks(settings.home), ...getSearchDirectories(env.PATH)].join(delimiter);
    const child = spawn(provider.command, provider.args ?? [], {
      cwd: settings.workspace,
      env: { ...env, PATH, PEDELEC_HOME: settings.home },
      detached: true,
    });
    if (!child.stdio) {
      child.on("error", () => {});
      throw new Error("too many open files");
    }
    this.child = child;
    const release = child.pid === undefined ? undefined : registerWithReaper(child.pid);
    this.exitDescription = new Promise((resolve) => {
      child.on("error", (error) => {
        const hint = provider.installHint ? `. ${provider.installHint}` : "";
        resolve(`could not start (${error.message})${hint}`);
      });
      child.on("exit", (code, signal) => {
        this.#signalGroup("SIGKILL");
        this.#hasExited = true;
        const released = release?.();
        // A process that left the group may hold the pipes open.
        const timer = setTimeout(() => {
          child.stdout.destroy();
          child.stderr.destroy();
        }, GRACE_PERIOD_MS);
        child.on("close", async () => {
          clearTimeout(timer);
          await released;
          resolve(signal ? `was ended by ${signal}` : `exited with code ${code}`);
        });
      });
    });
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderrTail = (this.stderrTail + text).slice(-STDERR_TAIL_LENGTH);
    });
    child.unref();
    for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref?.();
  }

  async stop(): Promise<string> {
    this.child.ref();
    this.#signalGroup("SIGTERM");
    const timer = setTimeout(() => this.#signalGroup("SIGKILL"), GRACE_PERIOD_MS);
    return this.exitDescription.finally(() => clearTimeout(timer));
  }

  #signalGroup(signal: NodeJS.Signals): void {
    if (this.#hasExited || this.child.pid === undefined) return;
    try {
      process.kill(-this.child.pid, signal);
    } catch {
      // The group is empty.
    }
  }
}

function registerWithReaper(groupId: number): () => Promise<void> {
  sharedReaper ??= { reaper: new Reaper(), referenceCount: 0 };
  const shared = sharedReaper;
  shared.referenceCount++;
  shared.reaper.add(groupId);
  return async () => {
    shared.reaper.delete(groupId);
    if (--shared.referenceCount > 0) return;
    sharedReaper = undefined;
    await shared.reaper.close();
  };
}
