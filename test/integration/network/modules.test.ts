import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { HAS_CHECKPOINTS } from "../../unit/workers/fixture.ts";

/** Enough for the checkpoints of the modules, their evaluation and the script to be built and used. */
const RUN_COUNT = 40;

const defineModule = (source: string) =>
  defineRuntimeModule({ name: "api", entry: join(createTempDirectory({ "api.ts": source }), "api.ts") });

test("a module that fetches as it loads does so in every run, with that run's permissions", async () => {
  let requestCount = 0;
  const { host, origin } = await startLoopbackServer((_request, response) => response.end(`${++requestCount}`));
  const { workspace } = await createTestWorkspace();
  const runtimeModules = [
    defineModule(`export const result = fetch("${origin}").then((response) => response.text(), ({ name }) => name);`),
  ];
  const script = `import { result } from "api"; export default () => result;`;
  for (let count = 1; count <= RUN_COUNT / 2; count++) {
    expect(await workspace.call(script, undefined, { runtimeModules })).toBe("NotCapable");
    expect(await workspace.call(script, undefined, { runtimeModules, allowNet: [host] })).toBe(`${count}`);
  }
});

test("a module that captures fetch as it loads has each run's permissions, in one process", async () => {
  const servers = [];
  for (const name of ["first", "second"]) servers.push(await startLoopbackServer((_, response) => response.end(name)));
  const { workspace, pedelec } = await createTestWorkspace();
  const runtimeModules = [defineModule("export const capturedFetch = globalThis.fetch.bind(globalThis);")];
  const script = `import { capturedFetch } from "api";
    export default (urls) => Promise.all(urls.map((url) => capturedFetch(url).then((response) => response.text(), ({ name }) => name)));`;
  const urls = servers.map(({ origin }) => origin);
  for (let index = 0; index < RUN_COUNT; index++) {
    const allowNet = servers.slice(index % 3, (index % 3) + 1).map(({ host }) => host);
    const expected = ["first", "second"].map((name, serverIndex) => (serverIndex === index % 3 ? name : "NotCapable"));
    expect(await workspace.call(script, urls, { runtimeModules, allowNet })).toEqual(expected);
  }
  if (HAS_CHECKPOINTS) expect((await pedelec.stats()).workers.retired).toEqual({});
});

test.each([
  ["ky", `import ky from "client"; export default (url) => ky.put(url, { json: { a: 1 }, headers }).json();`],
  [
    "ofetch",
    `import { ofetch } from "client"; export default (url) => ofetch(url, { method: "PUT", body: { a: 1 }, headers, retry: 1 });`,
  ],
])("%s sends a secret, and retries", async (entry, source) => {
  const keys: unknown[] = [];
  const { host, origin } = await startLoopbackServer(async (request, response) => {
    const status = keys.push(request.headers.key) === 1 ? 503 : 200;
    response.writeHead(status, { "content-type": "application/json" }).end(await text(request));
  });
  const { workspace } = await createTestWorkspace();
  const result = await workspace.call(`${source} const headers = { key: process.env.KEY };`, origin, {
    runtimeModules: [defineRuntimeModule({ name: "client", entry })],
    allowNet: [host],
    secrets: { KEY: { value: "sk-0123", hosts: [host] } },
  });
  expect([result, keys]).toEqual([{ a: 1 }, ["sk-0123", "sk-0123"]]);
});
