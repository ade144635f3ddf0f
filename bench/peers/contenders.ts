import type { OpenPeer } from "./adapters/types.ts";
import type { BundlePlatform, Contender, Mode, Setup } from "./types.ts";

// Adapters are imported on demand, so that each contender's process loads only its own libraries.

/** For a queue in front of a fixed number of threads or processes. */
const PIPELINED = [1, 4, 32];
/** For a thread or a process for each call in flight. */
const UNPIPELINED = [1, 2];
const NO_PLATFORM_APIS = "no Node or web APIs";

function definePeerSetup(name: string, mode: Mode, platform: BundlePlatform, load: () => Promise<OpenPeer>): Setup {
  return {
    name,
    createImplementation: async ({ files, calls }) => ({
      async open(workspace) {
        const openPeer = await load();
        const runner = await openPeer({
          workspace,
          files,
          isReused: mode === "reused",
          bundle: calls?.bundles[platform],
          sampleInput: JSON.stringify(calls?.tasks[0]?.input),
        });
        return {
          run: async (script, _directory, input) => ({
            stdout: await runner.run(calls ? JSON.stringify(input) : script),
            exitCode: 0,
          }),
          [Symbol.asyncDispose]: () => runner[Symbol.asyncDispose](),
        };
      },
    }),
  };
}

interface PeerDefinition extends Pick<Contender, "name" | "mode" | "limitation" | "shouldTimeAllSetups"> {
  /** What is new in each fresh call, or retained between reused calls. */
  variant: string;
  isSecurityBoundary?: boolean;
  inFlightPerCore?: number[];
  setups: [name: string, platform: BundlePlatform, load: () => Promise<OpenPeer>][];
}

const definePeer = ({ variant, setups, ...peer }: PeerDefinition): Contender => ({
  role: "peer",
  label: `${peer.name}, ${variant}`,
  isSecurityBoundary: true,
  inFlightPerCore: PIPELINED,
  ...peer,
  setups: setups.map(([name, platform, load]) => definePeerSetup(name, peer.mode, platform, load)),
});

const createThreadSetups = (file: string): PeerDefinition["setups"] => [
  [
    "browser bundle",
    "browser",
    async () => {
      const { openThreadPool } = await import("./adapters/thread-pool.ts");
      return async (options) => openThreadPool(file, options);
    },
  ],
];

const createIsolateSetup = (hasIsolatePerCall: boolean, hasSnapshot: boolean): PeerDefinition["setups"][number] => [
  hasSnapshot ? "snapshot" : "code cache",
  "browser",
  async () => (await import("./adapters/isolated-vm.ts")).createOpener({ hasIsolatePerCall, hasSnapshot }),
];

/** Node compatibility adds to the startup of each isolate, so a `browser` bundle runs without it. */
const createWorkerdSetup = (platform: BundlePlatform): PeerDefinition["setups"][number] => [
  `${platform} bundle`,
  platform,
  async () =>
    (await import("./adapters/workerd.ts")).createOpener(
      platform === "node" ? [] : ["no_nodejs_compat", "no_nodejs_compat_v2"],
    ),
];

const createPlatformSetups = (platforms: BundlePlatform[], load: () => Promise<OpenPeer>): PeerDefinition["setups"] =>
  platforms.map((platform) => [`${platform} bundle`, platform, load]);

const loadSecureExec = async (): Promise<OpenPeer> => (await import("./adapters/secure-exec.ts")).openSecureExec;

const PEERS: PeerDefinition[] = [
  {
    name: "isolated-vm",
    variant: "new isolate",
    mode: "fresh",
    limitation: `${NO_PLATFORM_APIS}; in the host's process`,
    setups: [createIsolateSetup(true, true), createIsolateSetup(true, false)],
  },
  {
    name: "isolated-vm",
    variant: "new context",
    mode: "fresh",
    limitation: `${NO_PLATFORM_APIS}; calls share a heap`,
    setups: [createIsolateSetup(false, true), createIsolateSetup(false, false)],
    // A snapshot saves the evaluation, but each context then compiles the bundle's regular expressions again.
    shouldTimeAllSetups: true,
  },
  {
    name: "quickjs",
    variant: "new context",
    mode: "fresh",
    limitation: `${NO_PLATFORM_APIS}; calls share a heap; no JIT`,
    setups: createThreadSetups("quickjs"),
  },
  {
    name: "node:vm",
    variant: "new context",
    mode: "fresh",
    isSecurityBoundary: false,
    limitation: "can reach the host",
    setups: createThreadSetups("vm"),
  },
  {
    name: "workerd",
    variant: "new isolate",
    mode: "fresh",
    limitation: "Worker Loader; no eval after startup",
    setups: [createWorkerdSetup("browser"), createWorkerdSetup("node")],
  },
  {
    name: "secure-exec",
    variant: "new isolate",
    mode: "fresh",
    limitation: "Node APIs on a virtual kernel",
    inFlightPerCore: UNPIPELINED,
    setups: createPlatformSetups(["browser", "node"], loadSecureExec),
  },
  {
    name: "run",
    variant: "new context",
    mode: "fresh",
    limitation: `by Vercel; ${NO_PLATFORM_APIS}; no eval; no JIT`,
    inFlightPerCore: UNPIPELINED,
    setups: createPlatformSetups(["browser"], async () => (await import("./adapters/run.ts")).openRun),
  },
  {
    name: "isolated-vm",
    variant: "reused context",
    mode: "reused",
    limitation: `${NO_PLATFORM_APIS}; in the host's process`,
    setups: [createIsolateSetup(false, false)],
  },
  {
    name: "quickjs",
    variant: "reused context",
    mode: "reused",
    limitation: `${NO_PLATFORM_APIS}; no JIT`,
    setups: createThreadSetups("quickjs"),
  },
  {
    name: "node:vm",
    variant: "reused context",
    mode: "reused",
    isSecurityBoundary: false,
    limitation: "can reach the host",
    setups: createThreadSetups("vm"),
  },
  {
    name: "workerd",
    variant: "cached id",
    mode: "reused",
    limitation: "Worker Loader; no eval after startup",
    setups: [createWorkerdSetup("browser"), createWorkerdSetup("node")],
  },
  {
    name: "secure-exec",
    variant: "reused context",
    mode: "reused",
    limitation: "Node APIs on a virtual kernel",
    inFlightPerCore: UNPIPELINED,
    setups: createPlatformSetups(["browser", "node"], loadSecureExec),
  },
  {
    name: "deno-http-worker",
    variant: "reused process",
    mode: "reused",
    limitation: "Deno's permissions; one process for each core",
    setups: createPlatformSetups(
      ["node", "browser"],
      async () => (await import("./adapters/deno-http-worker.ts")).openDenoHttpWorkers,
    ),
  },
];

const definePedelec = (mode: Mode): Contender => ({
  name: "pedelec",
  label: mode === "fresh" ? "pedelec" : "pedelec, reuse",
  role: "pedelec",
  mode,
  isSecurityBoundary: true,
  limitation: mode === "fresh" ? "behaves as deno run, confined to a directory" : "confined to a directory",
  inFlightPerCore: PIPELINED,
  setups: [
    {
      name: "Runtime Modules",
      async createImplementation({ calls }) {
        if (calls) return (await import("../real-work/case.ts")).createCaller(calls, mode === "reused");
        if (mode === "reused") throw new Error("The reuse option applies only to calls, not to scripts.");
        return (await import("../implementations/embedded.ts")).embedded;
      },
    },
  ],
});

const BASELINE: Contender = {
  name: "deno-run",
  label: "deno run",
  role: "baseline",
  mode: "fresh",
  isSecurityBoundary: true,
  limitation: "a process for each call",
  inFlightPerCore: UNPIPELINED,
  setups: [
    {
      name: "node bundle",
      async createImplementation({ calls }) {
        if (!calls) return (await import("../implementations/deno-run.ts")).denoRun;
        return (await import("../real-work/case.ts")).createBaseline(calls.baselineBundle, calls.tasks[0]?.input);
      },
    },
  ],
};

export const CONTENDERS: Contender[] = [
  BASELINE,
  definePedelec("fresh"),
  definePedelec("reused"),
  ...PEERS.map(definePeer),
];
