import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { transformSync } from "oxc-transform";
import { Pool } from "undici";
import { CLEAN_ENV } from "../../launcher/run-process.ts";
import { createTempDirectory } from "../../support/temp-directory.ts";
import { createScriptProgram } from "../script-program.ts";
import { createBalancer, type PostRequest } from "./balancer.ts";
import type { OpenPeer } from "./types.ts";
import type { LoaderSettings } from "./workerd-loader.ts";

const workerd: { default: string; compatibilityDate: string } = createRequire(import.meta.url)("workerd");
const LOADER_PATH = join(import.meta.dirname, "workerd-loader.ts");

const createConfig = (workspace: string): string => `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "main", worker = (
      compatibilityDate = "${workerd.compatibilityDate}",
      modules = [(name = "loader.js", esModule = embed "loader.js")],
      bindings = [
        (name = "loader", workerLoader = ()),
        (name = "workspace", service = "workspace"),
        (name = "settings", json = embed "settings.json"),
        (name = "bundle", text = embed "bundle.js"),
      ],
    )),
    (name = "workspace", disk = (path = ${JSON.stringify(workspace)}, writable = true)),
  ],
  sockets = [(name = "http", http = (), service = "main")],
);`;

/** Starts a single-threaded workerd for each core. `compatibilityFlags` apply to the dynamic Workers. */
export const createOpener =
  (compatibilityFlags: string[]): OpenPeer =>
  async ({ workspace, files, bundle, isReused }) => {
    await using stack = new AsyncDisposableStack();
    const settings: LoaderSettings = {
      compatibilityDate: workerd.compatibilityDate,
      compatibilityFlags,
      isReused,
      hasBundle: bundle !== undefined,
      filePaths: Object.keys(files),
    };
    const directory = stack.use(
      createTempDirectory({
        "config.capnp": createConfig(workspace),
        "loader.js": transformSync(LOADER_PATH, readFileSync(LOADER_PATH, "utf8")).code,
        "settings.json": JSON.stringify(settings),
        "bundle.js": bundle ?? "",
      }),
    );
    const startups = Array.from({ length: availableParallelism() }, () => startServer(directory.path, stack));
    const postRequest = createBalancer(await Promise.all(startups));
    const resources = stack.move();
    return {
      run: (request) => postRequest(bundle ? request : createScriptProgram(request)),
      [Symbol.asyncDispose]: () => resources.disposeAsync(),
    };
  };

async function startServer(directory: string, stack: AsyncDisposableStack): Promise<PostRequest> {
  const args = ["--experimental", "--multithreaded=off", "--socket-addr=http=127.0.0.1:0", "--control-fd=3"];
  const server = spawn(workerd.default, ["serve", ...args, "config.capnp"], {
    cwd: directory,
    env: CLEAN_ENV,
    stdio: ["ignore", "inherit", "inherit", "pipe"],
  });
  const exited = once(server, "exit");
  stack.defer(async () => {
    server.kill("SIGKILL");
    await exited;
  });
  const [message] = await Promise.race([
    once(server.stdio[3] as Readable, "data"),
    exited.then(([code, signal]) => Promise.reject(new Error(`workerd exited with ${code ?? signal} at startup.`))),
  ]);
  const pool = new Pool(`http://127.0.0.1:${JSON.parse(String(message)).port}`);
  stack.defer(() => pool.destroy());
  return async (body) => {
    const response = await pool.request({ path: "/", method: "POST", body });
    const text = await response.body.text();
    if (response.statusCode !== 200) throw new Error(text);
    return text;
  };
}
