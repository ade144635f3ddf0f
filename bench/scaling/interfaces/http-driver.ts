import { readFile } from "node:fs/promises";
import type { ServiceProcess } from "../../implementations/service.ts";
import { type Driver, RUN_WAIT_MS, type ScriptResult } from "./driver.ts";

export function createHttpDriver({ url, token }: ServiceProcess["address"], workspace: string): Driver {
  const query = `?${new URLSearchParams({ workspace })}`;
  const sendRequest = async (method: string, route: string, body?: object, accept = "*/*"): Promise<Response> => {
    const isBinary = body instanceof Uint8Array;
    const response = await fetch(`${url}/v1/${route}`, {
      method,
      headers: { authorization: `Bearer ${token}`, accept, ...(!isBinary && { "content-type": "application/json" }) },
      body: isBinary ? (body as Uint8Array<ArrayBuffer>) : JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${method} /v1/${route} gave ${response.status}: ${await response.text()}`);
    return response;
  };
  const fetchResult = async <Result>(method: string, route: string, body?: object): Promise<Result> =>
    ((await (await sendRequest(method, route, body)).json()) as { result: Result }).result;
  return {
    async run({ module, streamsOutput, ...fields }) {
      const runtimeModules = module && [{ name: module.name, code: await readFile(module.entry, "utf8") }];
      const body = { ...fields, workspace, runtimeModules };
      if (!streamsOutput) return fetchResult("POST", "run", body);
      return parseEventStream(await (await sendRequest("POST", "run", body, "text/event-stream")).text());
    },
    submit: async (script, input) =>
      (await fetchResult<{ runId: string }>("POST", "runs", { workspace, script, input })).runId,
    getRun: (runId) => fetchResult("GET", `runs/${runId}?waitMs=${RUN_WAIT_MS}`),
    cancelRun: (runId) => fetchResult("DELETE", `runs/${runId}`),
    listRuns: (limit, cursor) =>
      fetchResult("GET", `runs${query}&${new URLSearchParams({ limit: `${limit}`, ...(cursor && { cursor }) })}`),
    getUsage: () => fetchResult("GET", "usage"),
    uploadFile: (bytes, path) => fetchResult("PUT", `files/${path}${query}`, bytes),
    readFile: async (path) => (await sendRequest("GET", `files/${path}${query}`)).bytes(),
    listFiles: () => fetchResult("GET", `files${query}`),
  };
}

function parseEventStream(text: string): ScriptResult {
  const events = text
    .split("\n\n")
    .filter((event) => event.startsWith("event: "))
    .map((event) => ({
      isStdout: event.startsWith("event: stdout\n"),
      data: event.slice(event.indexOf("\ndata: ") + 7),
    }));
  const { result, error } = JSON.parse(events.at(-1)?.data ?? "{}");
  if (!result) throw new Error(`The event stream has no result: ${JSON.stringify(error)}`);
  return { ...result, stdout: events.map(({ isStdout, data }) => (isStdout ? JSON.parse(data) : "")).join("") };
}
