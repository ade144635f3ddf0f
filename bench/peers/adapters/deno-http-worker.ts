import { availableParallelism } from "node:os";
import { newDenoHTTPWorker } from "@valtown/deno-http-worker";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { CLEAN_ENV } from "../../launcher/run-process.ts";
import { createTempDirectory } from "../../support/temp-directory.ts";
import { createScriptProgram } from "../script-program.ts";
import { createBalancer, type PostRequest } from "./balancer.ts";
import type { OpenPeer } from "./types.ts";

/** Uses `eval`, since `import` is slower and never frees a module. The first request defines a bundle. */
const createHandler = (hasBundle: boolean): string => `let bundleMain;
export default {
  async fetch(request) {
    try {
      const body = await request.text();
      const main = bundleMain ?? (0, eval)(body);
      if (${hasBundle} && !bundleMain) {
        bundleMain = main;
        return new Response();
      }
      return new Response(await main(body, Deno.readTextFileSync, Deno.writeTextFileSync));
    } catch (error) {
      return new Response(String(error), { status: 500 });
    }
  },
};`;

/** Starts a long-lived Deno process for each core. */
export const openDenoHttpWorkers: OpenPeer = async ({ workspace, bundle }) => {
  await using stack = new AsyncDisposableStack();
  const cache = stack.use(createTempDirectory());
  const startWorker = async (): Promise<PostRequest> => {
    const worker = await newDenoHTTPWorker(createHandler(bundle !== undefined), {
      denoExecutable: getDenoPath(),
      runFlags: ["--no-config", "--ignore-env", "--allow-sys", "--allow-read=.", "--allow-write=."],
      spawnOptions: { cwd: workspace, env: { ...CLEAN_ENV, DENO_DIR: cache.path, DENO_NO_UPDATE_CHECK: "1" } },
    });
    stack.defer(() => worker.terminate());
    const postRequest: PostRequest = (body) =>
      new Promise((resolve, reject) => {
        const request = worker.request("http://worker/", { method: "POST" }, (response) => {
          let text = "";
          response.setEncoding("utf8").on("data", (chunk: string) => {
            text += chunk;
          });
          response.on("error", reject);
          response.on("end", () => (response.statusCode === 200 ? resolve(text) : reject(new Error(text))));
        });
        request.on("error", reject).end(body);
      });
    if (bundle) await postRequest(bundle);
    return postRequest;
  };
  const postRequest = createBalancer(await Promise.all(Array.from({ length: availableParallelism() }, startWorker)));
  const resources = stack.move();
  return {
    run: (request) => postRequest(bundle ? request : createScriptProgram(request)),
    [Symbol.asyncDispose]: () => resources.disposeAsync(),
  };
};
