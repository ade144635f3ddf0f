import { gzipSync } from "node:zlib";
import { describe, expect, test, vi } from "vitest";
import { createPlaceholder } from "../../../src/core/secrets.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { createFetchFixture } from "./fixture.ts";

describe("allowNet", () => {
  test("refuses another host, another port and a redirect to either, before connecting", async () => {
    const other = await startLoopbackServer((_request, response) => response.end());
    const onConnection = vi.fn();
    other.server.on("connection", onConnection);
    const { host, origin, port } = await startLoopbackServer(({ url }, response) =>
      response.writeHead(302, { location: url?.slice(1) }).end(),
    );
    const { evaluate } = createFetchFixture({ allowNet: [host] });
    const getExpectedRefusal = (name: string) =>
      `NotCapable: Requires net access to "${name}", but allowNet does not include that host`;
    const urls = [
      other.origin,
      `${origin}/${other.origin}`,
      `http://a.test:${port}`,
      `${origin}/http://a.test:${port}`,
    ];
    expect(await evaluate(`return await Promise.all(${JSON.stringify(urls)}.map((url) => getText(url)))`)).toEqual(
      [other.host, other.host, `a.test:${port}`, `a.test:${port}`].map(getExpectedRefusal),
    );
    expect(await evaluate(`return await getText("${other.origin}")`, { allowNet: undefined })).toMatch(
      new RegExp(`^NotCapable: .*"${other.host}".*allowNet`),
    );
    expect(await evaluate(`return await Deno.connect({ port: ${port} }).catch(({ name }) => name)`)).toBe("NotCapable");
    expect(onConnection).not.toHaveBeenCalled();
  });

  test("refuses a loopback address unless it is named itself", async () => {
    const { host, origin, port } = await startLoopbackServer((request, response) => response.end(request.headers.host));
    const { evaluate } = createFetchFixture({});
    const getByName = (allowNet: string[]) =>
      evaluate(`return await getText("http://api.a.test:${port}", { headers: { host: "b.test" } })`, { allowNet });
    expect(await getByName(["*.a.test"])).toContain("resolves to an address that is not public");
    expect(await getByName(["*.a.test", `127.0.0.1:${port - 1}`])).toContain("not named in allowNet");
    expect(await getByName(["*.a.test", host])).toBe(`api.a.test:${port}`);
    expect(await evaluate(`return await getText("${origin}")`, { allowNet: ["*"] })).toContain("does not name it");
  });

  test("checks the address of every connection, and connects to the one that it checked", async () => {
    const { host, port } = await startLoopbackServer((_request, response) =>
      response.setHeader("connection", "close").end("ok"),
    );
    const other = await startLoopbackServer((_request, response) => response.end("other"));
    const resolveHostname = vi.fn(async () => [{ address: "127.0.0.1", family: 4 }]);
    const { evaluate } = createFetchFixture({ allowNet: ["a.test", host] }, { resolveHostname });
    const requests = [port, port, other.port].map((number) => `await getText("http://a.test:${number}")`);
    expect(await evaluate(`return [${requests}]`)).toEqual([
      "ok",
      "ok",
      expect.stringMatching(/^NotCapable: .* not public/),
    ]);
    expect(resolveHostname).toHaveBeenCalledTimes(3);
  });

  test("limits a run's bytes after decompression, and gives the next run its own", async () => {
    const compressed = gzipSync(Buffer.alloc(2 ** 22));
    const { host, origin } = await startLoopbackServer(({ url }, response) =>
      url === "/" ? response.end("ok") : response.setHeader("content-encoding", "gzip").end(compressed),
    );
    const { evaluate } = createFetchFixture({ allowNet: [host] }, { maxTransferMb: 1 });
    const failure = "TypeError: The run has exceeded its limit of 1 MiB of fetched data";
    expect(await evaluate(`return [await getText("${origin}/large"), await getText("${origin}")]`)).toEqual([
      failure,
      failure,
    ]);
    expect(await evaluate(`return await getText("${origin}")`)).toBe("ok");
  });
});

describe("secrets", () => {
  const value = 'sk/"live+é=';
  const placeholder = createPlaceholder("KEY");
  const sendKey = `{ headers: { "x-key": "a ${placeholder}" } }`;

  async function startRecorder() {
    const received: string[] = [];
    const server = await startLoopbackServer(({ url = "", headers }, response) => {
      received.push(Buffer.from(`${headers["x-key"]}`, "latin1").toString());
      response.writeHead(url === "/" ? 200 : 307, { location: url.slice(1) }).end();
    });
    return { ...server, received };
  }

  test("reach their own hosts only, and no host after a cross-origin redirect", async () => {
    const [first, second, other] = [await startRecorder(), await startRecorder(), await startRecorder()];
    const { evaluate } = createFetchFixture({
      allowNet: [first.host, second.host, other.host],
      secrets: { KEY: { value, hosts: [first.host, second.host] } },
    });
    const urls = [other.origin, ...[first, second, other].map(({ origin }) => `${first.origin}/${origin}`)];
    await evaluate(`for (const url of ${JSON.stringify(urls)}) await fetch(url, ${sendKey}); return null;`);
    expect(first.received).toEqual(Array(4).fill(`a ${value}`));
    expect([...second.received, ...other.received]).toEqual(Array(3).fill(`a ${placeholder}`));
  });

  test("cross the network unencrypted only to a port that their hosts name", async () => {
    const { host, port, received } = await startRecorder();
    const { evaluate } = createFetchFixture({ allowNet: ["a.test", host] });
    const send = (hosts: string[]) =>
      evaluate(`return await getText("http://a.test:${port}", ${sendKey})`, { secrets: { KEY: { value, hosts } } });
    expect(await send(["a.test"])).toContain("secrets.KEY needs https");
    expect(await send([`a.test:${port}`])).toBe("");
    expect(received).toEqual([`a ${value}`]);
  });

  test("are removed from a response that echoes them", async () => {
    let authorization: string | undefined;
    const { host, origin } = await startLoopbackServer(({ url, headers }, response) => {
      const echo = `${headers["x-key"]}`;
      const echoBytes = Buffer.from(echo, "latin1");
      response.setHeader("x-echo", echo);
      authorization ??= headers.authorization;
      if (url === "/split") response.write(echoBytes.subarray(0, 5), () => response.end(echoBytes.subarray(5)));
      else if (url === "/json") response.end(JSON.stringify(echo).slice(1, -1));
      else if (url === "/url") response.end(`a ${encodeURIComponent(value)}`);
      else if (url === "/basic")
        response.end(atob(`${headers.authorization}`.slice(6)).includes("sk/") && authorization);
      else response.setHeader("content-encoding", url?.slice(1) as string).end(gzipSync(echoBytes));
    });
    const { evaluate } = createFetchFixture({ allowNet: [host], secrets: { KEY: { value, hosts: [host] } } });
    const basic = `Basic ${btoa(`user:${placeholder}`)}`;
    const results = await evaluate(`return [
      ...await Promise.all(["split", "json", "url", "gzip"].map((path) => getText("${origin}/" + path, ${sendKey}))),
      (await fetch("${origin}/json", ${sendKey})).headers.get("x-echo"),
      await getText("${origin}/basic", { headers: { authorization: "${basic}" } }),
      await getText("${origin}/zstd", ${sendKey}),
    ]`);
    expect(results).toEqual([
      ...Array(5).fill(`a ${placeholder}`),
      basic,
      expect.stringContaining('Content-Encoding "zstd" cannot be checked for secrets'),
    ]);
    expect(authorization).toBe(`Basic ${Buffer.from(`user:${value}`).toString("base64")}`);
  });
});
