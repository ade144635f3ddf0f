/** Assembles the guest on a process's main thread. */
import type { BootMessage, Bounds } from "../wire.ts";
import { getBuiltinModule, guardBuiltin } from "./builtins.ts";
import type { Channel } from "./channel.ts";
import { setSourceRegistry } from "./errors/positions.ts";
import { installStackFormatter } from "./errors/stack.ts";
import { installEventSourceTracking } from "./event-sources.ts";
import { interceptMethod } from "./intercept.ts";
import { confinePackageScopes } from "./linker/commonjs.ts";
import { Linker } from "./linker/linker.ts";
import { Mounts } from "./linker/mounts.ts";
import { toFileUrl } from "./linker/urls.ts";
import { setFetchTransport } from "./network/fetch.ts";
import { HostTransport } from "./network/host-transport.ts";
import { installRunIdentity } from "./run-identity.ts";
import { type Lifecycle, Runner } from "./runner.ts";
import {
  apply,
  core,
  defineProperty,
  getOwnPropertyDescriptor,
  hasOwn,
  internals,
  isObject,
  nodeProcess,
  ownKeys,
} from "./runtime.ts";
import { guardDescriptors } from "./sandbox/descriptors.ts";
import { getOriginalFunction } from "./sandbox/guard.ts";
import type { KernelLayers } from "./sandbox/kernel.ts";
import { setBounds } from "./sandbox/path-validation.ts";
import { installSandbox } from "./sandbox/sandbox.ts";
import { guardThreads } from "./threads/spawn.ts";
import { installTimerCount } from "./timers.ts";
import { ToolBridge } from "./tools/module.ts";

/** What the guest knows of its Workspace. It is plain JSON, since a fork reads it again after each restore. */
export interface WorkspaceIdentity {
  bounds: Bounds;
  /** Both end in a slash. */
  directoryPath: string;
  directoryUrl: string;
  hasTools: boolean;
  isSingleRun: boolean;
}

const { permissions, version } = Deno;

export class Guest {
  readonly channel: Channel;
  readonly linker: Linker;
  readonly mounts: Mounts;
  readonly #tools: ToolBridge;
  readonly #fetchTransport: HostTransport;
  readonly #kernel: KernelLayers;
  readonly #bounds: Bounds;

  /** Does all that is the same in any Workspace. `hidden` is the state directory, if the Workspace contains it. */
  constructor(channel: Channel, kernel: KernelLayers, hidden: string | undefined) {
    this.channel = channel;
    this.#kernel = kernel;
    this.#bounds = {
      uid: Deno.uid(),
      gid: Deno.gid(),
      root: "/",
      readOnly: false,
      hidden,
      protectedPaths: [],
      // Landlock cannot exclude a subdirectory, so a hidden one needs symlink validation on every call.
      kernelGuardsContents: kernel.guardsContents && !hidden,
      kernelGuardsWrites: kernel.hasLandlock && !hidden,
    };
    permissions.revokeSync({ name: "sys" });
    this.#tools = new ToolBridge(channel);
    this.#fetchTransport = new HostTransport(channel);
    setFetchTransport(this.#fetchTransport, 0);
    const mounts = new Mounts(
      (hash) => channel.sendRequest({ type: "module", hash }),
      () => this.#tools.createModule(),
    );
    const linker = new Linker((request) => channel.sendRequest(request), mounts);
    this.linker = linker;
    this.mounts = mounts;
    confinePackageScopes();
    installSandbox(this.#bounds);
    guardThreads(linker);
    guardBuiltin("fs", (fs) => guardDescriptors(fs, true));
    nodeProcess.getBuiltinModule = getBuiltinModule as never;
    // A Proxy prints without its function's name.
    interceptMethod(Function.prototype, "toString", (original, self) =>
      apply(original, isObject(self) ? getOriginalFunction(self) : self, []),
    );
    setSourceRegistry(linker);
    installStackFormatter();
    installConsole();
    installRunIdentity();
    installTimerCount();
    installEventSourceTracking();
  }

  start(lifecycle: Lifecycle): void {
    new Runner(this.channel, this.linker, this.#tools, this.#fetchTransport, lifecycle).install();
  }

  createIdentity({
    workspace,
    readOnly,
    protectedPaths,
    hasTools,
    isSingleRun,
    workerDirectory,
  }: BootMessage): WorkspaceIdentity {
    const directoryPath = workspace.replace(/[/\\]?$/, "/");
    const bounds = { ...this.#bounds, root: workspace, readOnly, protectedPaths, workerDirectory };
    return { bounds, directoryPath, directoryUrl: toFileUrl(directoryPath), hasTools, isSingleRun };
  }

  applyIdentity({ bounds, directoryPath, directoryUrl, hasTools }: WorkspaceIdentity): void {
    setBounds(bounds);
    this.linker.setWorkspace(directoryPath, directoryUrl);
    this.#tools.hasTools = hasTools;
  }

  /** Lets symlink validation accept any path. */
  resetBounds(): void {
    setBounds(this.#bounds);
  }

  reportReady(): void {
    const confinement = ["Deno permissions", "Symlink validation", ...this.#kernel.names];
    this.channel.post({ type: "ready", denoVersion: version.deno, confinement });
  }
}

/** Deno's own Console, without the copy of each message that the global one hands to V8's inspector to keep. */
function installConsole(): void {
  const plainConsole = new internals.Console((text, level) => core.print(text, level > 1));
  for (const key of ownKeys(console)) {
    const descriptor = getOwnPropertyDescriptor(console, key) as PropertyDescriptor;
    if (!hasOwn(plainConsole, key)) defineProperty(plainConsole, key, descriptor);
  }
  globalThis.console = plainConsole;
}
