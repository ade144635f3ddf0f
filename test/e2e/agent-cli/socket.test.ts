import { once } from "node:events";
import { existsSync, readdirSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { ByteBudget } from "../../../src/core/byte-budget.ts";
import { serveAgentConnection } from "../../../src/server/agent-handler.ts";
import { AgentConnection } from "../../../src/server/agent-socket/connection.ts";
import { encodeFrame } from "../../../src/server/agent-socket/frames.ts";
import { getRegistryDirectory, listServers, readAddress } from "../../../src/server/agent-socket/registry.ts";
import { LocalSocket } from "../../../src/server/local-socket.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { spawnAgentCli } from "./command.ts";

const BUILT = new URL("../../../dist/server/local-socket.js", import.meta.url).href;
const BUILT_BUDGET = new URL("../../../dist/core/byte-budget.js", import.meta.url).href;

function createListener(home, name, service = {}) {
  const socket = new LocalSocket(home, {
    byteBudget: new ByteBudget(0),
    moduleTypes: async () => name,
    getThread: async () => ({}),
    ...service,
  });
  onTestFinished(() => socket.close());
  return socket;
}
const connectToThread = (home, id = "t") => new AgentConnection(id, { home, url: "" });
const getServerName = (home, id = "t") =>
  connectToThread(home, id)
    .getModuleTypes("m")
    .catch((error) => error.code);

/** Another process, which claims the Thread "t" and stays until its stdin ends. */
async function startHostProcess(home, service) {
  const code = `import { LocalSocket } from ${JSON.stringify(BUILT)};
    import { ByteBudget } from ${JSON.stringify(BUILT_BUDGET)};
    await new LocalSocket(${JSON.stringify(home)}, { byteBudget: new ByteBudget(0), ...${service} }).claim("t");
    process.stdin.resume();
    console.log("ready");`;
  const child = execa(process.execPath, ["--input-type=module", "-e", code], { reject: false });
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child.stdout, "data");
  return { child };
}

test("a claim takes precedence over claimAll, and survives another process's claim of the same Thread", async () => {
  const home = createTempDirectory();
  const [first, second, fallback] = ["first", "second", "fallback"].map((name) => createListener(home, name));
  expect(readdirSync(home)).toEqual([]);
  await Promise.all([first.claim("t"), second.claim("t"), fallback.claimAll()]);
  await second.close();
  expect([await getServerName(home), await getServerName(home, "../other")]).toEqual(["first", "fallback"]);
  await first.release("t");
  expect(await getServerName(home)).toBe("fallback");
  await fallback.close();
  expect(await getServerName(home)).toBe("CORE_RUNTIME_UNAVAILABLE");
  await first.close();
  expect(readdirSync(getRegistryDirectory(home))).toEqual([]);
  await expect(first.claim("t")).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });
});

test.each(["short", "é".repeat(100)])("the socket is private, and a dead one is removed: %#", async (name) => {
  const home = join(createTempDirectory(), name);
  const { child } = await startHostProcess(home, `{ moduleTypes: async () => "child" }`);
  const address = readAddress(listServers(home)[0]);
  expect([statSync(address).mode & 0o777, statSync(dirname(address)).mode & 0o777]).toEqual([0o600, 0o700]);
  expect(await getServerName(home)).toBe("child");
  child.kill("SIGKILL");
  await child;
  expect(await getServerName(home)).toBe("CORE_RUNTIME_UNAVAILABLE");
  await createListener(home, "next").claimAll();
  expect([await getServerName(home), existsSync(address), listServers(home).length]).toEqual(["next", false, 1]);
});

test("only an open request keeps a program alive, and it leaves nothing behind", async () => {
  const home = createTempDirectory();
  const { child } = await startHostProcess(
    home,
    `{ moduleTypes: () => new Promise((done) => { process.stdin.destroy(); setTimeout(done, 200, "late").unref() }) }`,
  );
  const silent = connect(readAddress(listServers(home)[0])).on("error", () => {});
  onTestFinished(() => void silent.destroy());
  expect(await getServerName(home)).toBe("late");
  expect((await child).exitCode).toBe(0);
  expect(readdirSync(getRegistryDirectory(home))).toEqual([]);
});

test("a service that dies during a run gives RUN_LOST", async () => {
  const home = createTempDirectory();
  await startHostProcess(home, `{ runInThread: () => process.exit(1) }`);
  await expect(connectToThread(home).run({ script: "" })).rejects.toMatchObject({ code: "RUN_LOST" });
});

test("a client's signal reaches the service", async () => {
  const home = createTempDirectory();
  const controller = new AbortController();
  let served: AbortSignal;
  const runInThread = (_request, { signal, onOutput }) => {
    served = signal;
    onOutput("stdout", Buffer.from("x"));
    return new Promise(() => {});
  };
  await createListener(home, "", { runInThread }).claim("t");
  const run = connectToThread(home).run(
    { script: "" },
    { signal: controller.signal, onOutput: () => controller.abort() },
  );
  await expect(run).rejects.toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });
  await expect.poll(() => served.aborted).toBe(true);
});

test.each([
  ["another protocol", Buffer.from("GET / HTTP/1.1\r\n\r\n"), "INVALID_INPUT"],
  ["broken JSON", encodeFrame("request", "{"), "INVALID_INPUT"],
  ["an unknown operation", encodeFrame("request", '{"version":1,"threadId":"t","op":"x"}'), "INVALID_INPUT"],
  ["another version", encodeFrame("request", '{"version":2}'), "CORE_RUNTIME_UNAVAILABLE"],
  ["4 GiB", Buffer.from([0, 255, 255, 255, 255]), "MESSAGE_TOO_LARGE"],
])("%s is rejected, and the service keeps running", async (_name, bytes, code) => {
  const home = createTempDirectory();
  await createListener(home, "alive").claim("t");
  const socket = connect(readAddress(listServers(home)[0]));
  socket.write(bytes);
  expect(JSON.parse((await buffer(socket)).subarray(5).toString()).code).toBe(code);
  expect(await getServerName(home)).toBe("alive");
});

test("with $PEDELEC_URL the CLI upgrades an HTTP request, and never looks in the state directory", async () => {
  const home = createTempDirectory();
  await createListener(home, "local").claim("t");
  const seen = [];
  const server = createServer().on("upgrade", ({ url, headers }, socket) => {
    seen.push([url, headers.upgrade]);
    if (headers.authorization !== "Bearer right") return void socket.end("HTTP/1.1 401 Unauthorized\r\n\r\n");
    socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: pedelec-agent\r\n\r\n");
    serveAgentConnection(socket, { moduleTypes: async () => "remote" }, new ByteBudget(0).createLease("tenant"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const sendRequest = async (PEDELEC_TOKEN, PEDELEC_URL = `http://127.0.0.1:${server.address().port}/base/`) => {
    const result = await spawnAgentCli(home, ["--thread-id", "t", "types", "m"], {
      env: { PEDELEC_URL, PEDELEC_TOKEN },
    });
    return result.stdout || result.stderr.split(":")[0];
  };
  expect(
    await Promise.all([
      sendRequest("right\n"),
      sendRequest("wrong"),
      sendRequest(""),
      sendRequest("right", "nonsense"),
    ]),
  ).toEqual(["remote\n", "UNAUTHORIZED", "UNAUTHORIZED", "CORE_RUNTIME_UNAVAILABLE"]);
  expect(seen).toEqual(Array(2).fill(["/base/v1/agent", "pedelec-agent"]));
});
