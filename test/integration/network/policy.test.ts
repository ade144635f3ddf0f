import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { decryptSecrets, encryptSecrets } from "../../../src/core/secret-encryption.ts";
import { Pedelec } from "../../../src/index.ts";
import { createRemoteService } from "../../../src/sdk/remote/service.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { describeWith } from "../../support/programs.ts";
import { openRedisClient, startTestNode, startTestRedis } from "../../support/redis.ts";
import { startTestServer } from "../../support/served.ts";

const SECRET_VALUE = "sk-confidential-0123";

/** `script` prints whether the server received the secret, or the error of its request. */
async function startApi() {
  const server = await startLoopbackServer(({ headers }, response) => response.end(`${headers.key === SECRET_VALUE}`));
  const script = `const headers = { key: Deno.env.get("KEY") };
    console.log(await fetch("${server.origin}", { headers }).then((response) => response.text(), String));`;
  const allowNet = [server.host];
  return { script, allowNet, secrets: { KEY: { value: SECRET_VALUE, hosts: allowNet } } };
}

function connect(url: string, token: string): Pedelec {
  const client = new Pedelec({ url, token });
  onTestFinished(() => client.close({ drainMs: 0 }));
  return client;
}

const getCode = (promise: Promise<unknown>) =>
  promise.then(
    () => "allowed",
    ({ code }) => code,
  );

test("no client exceeds the service's hosts, and no scoped token its own", async () => {
  const { script, allowNet, secrets } = await startApi();
  const { url, token } = await startTestServer({}, { allowNet: [...allowNet, "*.a.test"] });
  const directory = createTempDirectory();
  const requestEverywhere = async (clientToken: string, hosts: string[]) => {
    const client = connect(url, clientToken);
    const workspace = await client.openWorkspace(directory);
    const options = { allowNet: hosts };
    const requests = [
      workspace.run("", options),
      workspace.createSession(options),
      client.createToken({ workspace: directory, ...options }),
    ];
    return [...new Set(await Promise.all(requests.map(getCode)))];
  };
  const admin = connect(url, token);
  const plainToken = await admin.createToken({ workspace: directory });
  const networkToken = await admin.createToken({ workspace: directory, allowNet: [...allowNet, "b.a.test"] });
  expect(await requestEverywhere(token, ["c.a.test:443"])).toEqual(["allowed"]);
  expect(await requestEverywhere(token, ["b.test"])).toEqual(["INVALID_INPUT"]);
  expect(await requestEverywhere(plainToken, allowNet)).toEqual(["UNAUTHORIZED"]);
  expect(await requestEverywhere(networkToken, ["b.a.test"])).toEqual(["allowed"]);
  expect(await requestEverywhere(networkToken, ["*.a.test"])).toEqual(["UNAUTHORIZED"]);
  const workspace = await connect(url, networkToken).openWorkspace(directory);
  expect(await workspace.run(script, { allowNet, secrets })).toMatchObject({ stdout: "true\n" });
});

test("a Thread stores no secret, and its runs get only the hosts that the service and the token have", async () => {
  const { script, allowNet, secrets } = await startApi();
  const home = createTempDirectory();
  const creator = createTestClient({ home });
  const { sessionId: threadId, hostContextText } = await creator.createSession({ allowNet, secrets });
  await creator.close();
  expect(hostContextText).toContain(`Deno.env.get("KEY")`);
  const storedFiles = globSync("**", { cwd: home, withFileTypes: true }).filter((entry) => entry.isFile());
  const storedText = storedFiles.map(({ parentPath, name }) => readFileSync(join(parentPath, name))).join();
  expect(storedText).toContain(allowNet[0]);
  expect(storedText + hostContextText).not.toContain(SECRET_VALUE);

  const runInThread = async (url: string, token: string) => {
    const service = createRemoteService({ url, token });
    onTestFinished(() => service.close({ drainMs: 0 }));
    return (await service.runInThread({ threadId, script }, {})).stdout;
  };
  const closedServer = await startTestServer({ home });
  expect(await runInThread(closedServer.url, closedServer.token)).toMatch(/^NotCapable: .*allowNet/);
  await closedServer.close(0);

  const { url, token } = await startTestServer({ home }, { allowNet });
  const admin = connect(url, token);
  expect(await runInThread(url, token)).toContain("secrets.KEY must be passed to resumeSession again");
  for (const invalid of [{ OTHER: secrets.KEY }, { KEY: { value: "other", hosts: ["a.test"] } }])
    expect(await getCode(admin.resumeSession(threadId, { secrets: invalid }))).toBe("INVALID_INPUT");
  await admin.resumeSession(threadId, { secrets });
  const threadToken = await admin.createToken({ threadId, allowNet });
  expect(await runInThread(url, threadToken)).toBe("true\n");
  expect(await runInThread(url, await admin.createToken({ threadId }))).toMatch(/^NotCapable: .*allowNet/);
  expect(await getCode(connect(url, threadToken).resumeSession(threadId, { secrets }))).toBe("UNAUTHORIZED");
});

test("Full Access takes neither option", async () => {
  const client = createTestClient({ runtimeFullAccess: true });
  const options = { runtimeFullAccess: true, allowNet: ["a.test"] };
  await expect(client.createSession(options)).rejects.toThrow("false together with allowNet or secrets");
  await expect((await client.openWorkspace(createTempDirectory())).run("", options)).rejects.toThrow("allowNet");
});

describeWith("redis-server", "in a cluster", () => {
  test("a node limits the hosts, and Redis sees no secret", async () => {
    const { script, allowNet, secrets } = await startApi();
    const { url } = await startTestRedis();
    await startTestNode(url, { allowNet });
    const workspace = await createTestClient({ redis: url }).openWorkspace(createTempDirectory());
    await expect(workspace.run("", { allowNet: ["a.test"] })).rejects.toThrow("--allow-net");
    await expect(workspace.run(script, { allowNet, secrets })).rejects.toThrow("$PEDELEC_SECRETS_KEY");

    vi.stubEnv("PEDELEC_SECRETS_KEY", "k".repeat(32));
    onTestFinished(() => void vi.unstubAllEnvs());
    const monitor = await openRedisClient(url).monitor();
    onTestFinished(() => monitor.disconnect());
    let traffic = "";
    monitor.on("monitor", (_time, args) => {
      traffic += args.join();
    });
    expect(await workspace.run(script, { allowNet, secrets })).toMatchObject({ stdout: "true\n" });
    await vi.waitFor(() => expect(traffic).toContain("pedelec-secret-KEY-placeholder"));
    expect(traffic).not.toContain(SECRET_VALUE);
  });
});

test("a secret can be decrypted only with the same key, for the same run", () => {
  const secrets = { KEY: { value: SECRET_VALUE, hosts: ["a.test"] } };
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("PEDELEC_SECRETS_KEY", "a".repeat(32));
  const encrypted = encryptSecrets({ runId: "first", secrets }) as string;
  expect(decryptSecrets(encrypted, "first")).toEqual(secrets);
  expect(() => decryptSecrets(encrypted, "second")).toThrow("cannot decrypt");
  vi.stubEnv("PEDELEC_SECRETS_KEY", "b".repeat(32));
  expect(() => decryptSecrets(encrypted, "first")).toThrow("cannot decrypt");
});
