import { randomUUID } from "node:crypto";
import { Pedelec } from "pedelec-runtime";
import { startCluster } from "../../implementations/cluster.ts";
import { startService } from "../../implementations/service.ts";
import { createTempDirectory } from "../../support/temp-directory.ts";
import { type CommandExecutor, createCliDriver, createCommandExecutor } from "./cli-driver.ts";
import { type Driver, type InterfaceName, MAX_OUTPUT_BYTES } from "./driver.ts";
import { createHttpDriver } from "./http-driver.ts";
import { createSdkDriver } from "./sdk-driver.ts";

/** The processes behind an interface. */
export interface Backend extends AsyncDisposable {
  /** A client of the backend. With HTTP and the CLI, it is for a feature's preparation only. */
  pedelec: Pedelec;
  createDriver(workspace: string): Promise<Driver>;
  /** Executes a command that takes `--url` or `--redis` on this backend. For "embedded" it has a pool of its own. */
  executeCommand(args: string[]): ReturnType<CommandExecutor>;
}

/** `root` contains the Workspaces. Scripts may fetch from `allowedHosts`. */
export async function startBackend(name: InterfaceName, root: string, allowedHosts: string[]): Promise<Backend> {
  const secretsKey = randomUUID();
  process.env.PEDELEC_SECRETS_KEY = secretsKey;
  await using resources = new AsyncDisposableStack();
  const home = resources.use(createTempDirectory()).path;
  const flags = [`--allow-net=${allowedHosts}`];
  const serviceFlags = [...flags, `--max-output-bytes=${MAX_OUTPUT_BYTES}`];
  const redis = name === "cluster" ? resources.use(await startCluster(root, 1, flags)).address.redis : undefined;
  const service =
    name === "embedded" || redis ? undefined : resources.use(await startService(root, {}, serviceFlags)).address;
  const pedelec = new Pedelec(service ?? { home, redis });
  resources.defer(() => pedelec.close({ drainMs: 0 }));
  const execute = createCommandExecutor({
    PEDELEC_HOME: home,
    PEDELEC_SECRETS_KEY: secretsKey,
    PEDELEC_TOKEN: service?.token ?? "",
  });
  const targetFlags = service ? ["--url", service.url] : redis ? ["--redis", redis] : [];
  const ownedResources = resources.move();
  return {
    pedelec,
    async createDriver(workspace) {
      if (service && name === "HTTP") return createHttpDriver(service, workspace);
      if (service && name === "CLI") return createCliDriver(execute, service.url, workspace);
      return createSdkDriver(pedelec, workspace);
    },
    executeCommand: (args) => execute([...args, ...targetFlags]),
    [Symbol.asyncDispose]: () => ownedResources.disposeAsync(),
  };
}
