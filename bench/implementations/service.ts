import { randomUUID } from "node:crypto";
import { Agent, type IncomingMessage, request } from "node:http";
import { json } from "node:stream/consumers";
import { Pedelec, PedelecError } from "pedelec-runtime";
import type { Implementation, Output } from "../harness/types.ts";
import { type CommandProcess, startCommand } from "./command.ts";

export interface ServiceProcess extends CommandProcess {
  address: { url: string; token: string };
}

/** Starts `pedelec serve` in a child process, on a free port. */
export async function startService(
  root: string,
  env?: Record<string, string>,
  flags: string[] = [],
): Promise<ServiceProcess> {
  const token = randomUUID();
  const command = await startCommand(["serve", "--port", "0", "--workspace-root", root, ...flags], {
    ...env,
    PEDELEC_TOKEN: token,
  });
  return { ...command, address: { url: command.firstLine, token } };
}

/** `workspace.run` over the WebSocket. */
export const overWebSocket: Implementation = {
  name: "SDK over socket",
  async open(path) {
    const service = await startService(path);
    const pedelec = new Pedelec(service.address);
    const workspace = await pedelec.openWorkspace(path);
    return {
      run: (script) => workspace.run(script),
      async [Symbol.asyncDispose]() {
        await pedelec.close();
        await service[Symbol.asyncDispose]();
      },
    };
  },
};

/** One keep-alive connection per run in flight. `timeout` is below the server's, whose close could race with a request. */
const agent = new Agent({ keepAlive: true, timeout: 4000 });

/** Sends `POST /v1/run`. Rejects with a `PedelecError`, as the SDK does. */
export async function postRun(
  { url, token }: ServiceProcess["address"],
  workspace: string,
  script: string,
): Promise<Output> {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(`${url}/v1/run`, { method: "POST", agent, headers }, resolve)
      .on("error", reject)
      .end(JSON.stringify({ workspace, script }));
  });
  const { result, error } = (await json(response)) as { result: Output; error?: PedelecError };
  if (error) throw new PedelecError(error.code, error.message, { details: error.details });
  return result;
}

export const overHttp: Implementation = {
  name: "POST /v1/run",
  async open(workspace) {
    const service = await startService(workspace);
    return { ...service, run: (script) => postRun(service.address, workspace, script) };
  },
};
