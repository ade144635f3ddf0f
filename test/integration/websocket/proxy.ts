import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";
import type { PedelecOptions } from "../../../src/index.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";
import { startTestServer } from "../../support/served.ts";
import { createClient } from "../server/requests.ts";

/** A server, and a client with a Workspace that reaches it through a proxy. */
export async function createProxiedClient(files: Files = {}, options: PedelecOptions = {}) {
  const server = await startTestServer(options);
  const proxy = await startProxy(server.url);
  const pedelec = createClient({ url: proxy.url, token: server.token });
  return { server, proxy, pedelec, workspace: await pedelec.openWorkspace(createTempDirectory(files)) };
}

/** A TCP proxy on loopback, with fault injection. */
export async function startProxy(target: string) {
  const pairs: { downstream: Socket; upstream: Socket }[] = [];
  const server = createServer((downstream) => {
    if (proxy.isDown) return downstream.destroy();
    const upstream = connect(Number(new URL(proxy.target).port), "127.0.0.1");
    pairs.push({ downstream, upstream });
    downstream.on("data", (chunk) => {
      proxy.uploadedBytes += chunk.length;
    });
    downstream.on("error", () => upstream.destroy()).pipe(upstream);
    upstream.on("error", () => downstream.destroy()).pipe(downstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const proxy = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    target,
    /** Refuses new connections. */
    isDown: false,
    uploadedBytes: 0,
    pairs,
    /** Both ends see the connection close. */
    disconnect() {
      for (const { downstream, upstream } of pairs) for (const socket of [downstream, upstream]) socket.destroy();
    },
    /** Closes only the client's side, so the server sees a half-open connection. */
    makeHalfOpen() {
      for (const { downstream, upstream } of pairs) {
        downstream.unpipe(upstream);
        upstream.unpipe(downstream).resume();
        downstream.destroy();
      }
    },
    /** Pauses the server-to-client direction. Returns a function that resumes it. */
    pauseResponses() {
      const { downstream, upstream } = pairs.at(-1);
      upstream.unpipe(downstream);
      return () => void upstream.pipe(downstream);
    },
  };
  onTestFinished(() => {
    proxy.disconnect();
    server.close();
  });
  return proxy;
}
