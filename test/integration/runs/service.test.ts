import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test, vi } from "vitest";
import { defineRuntimeModule, Pedelec, type PedelecWorkspace } from "../../../src/index.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory, mountSmallDisk } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { startTestServer } from "../../support/served.ts";
import { holdRun } from "../client/harness.ts";
import { ENDLESS_SCRIPT, UNTIL_ENDED } from "../client/stored-runs.ts";
import { sendRequest } from "../server/requests.ts";

function connectClient({ url, token }: { url: string; token: string }, options = {}): Pedelec {
  const pedelec = new Pedelec({ url, token, ...options });
  onTestFinished(() => pedelec.close({ drainMs: 0 }));
  return pedelec;
}

async function submitEndlessRun(workspace: PedelecWorkspace): Promise<string> {
  const { runId } = await workspace.submit(ENDLESS_SCRIPT);
  await expect.poll(() => existsSync(join(workspace.path, "started"))).toBe(true);
  return runId;
}

test("a scoped token sees and cancels only its own runs, of every kind", async () => {
  const server = await startTestServer();
  const operator = connectClient(server);
  const [own, other] = await Promise.all([1, 2].map(() => operator.openWorkspace(createTempDirectory())));
  const session = await own.createSession();
  const agentRunId = (await session.run("")).runId;
  const otherRunId = await submitEndlessRun(other);
  const tenant = connectClient({ ...server, token: await operator.createToken({ workspace: own.path }) });
  const { result } = await holdRun(await tenant.openWorkspace(own.path));
  const agent = connectClient({ ...server, token: await operator.createToken({ threadId: session.sessionId }) });

  const { runs } = await tenant.listRuns();
  expect(runs).toMatchObject([
    { state: "running", detached: false },
    { runId: agentRunId, kind: "agent" },
  ]);
  expect((await agent.listRuns()).runs).toEqual([runs[1]]);
  expect(await agent.getRun(agentRunId)).toEqual(runs[1]);
  for (const [client, runId] of [
    [tenant, otherRunId],
    [agent, runs[0].runId],
  ] as const) {
    await expect(client.getRun(runId, UNTIL_ENDED)).rejects.toMatchObject({ code: "RUN_NOT_FOUND" });
    await expect(client.cancelRun(runId)).rejects.toMatchObject({ code: "RUN_NOT_FOUND" });
    await expect(client.listRuns({ workspace: other.path })).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
  }
  await expect(tenant.getUsage({ workspace: other.path })).rejects.toMatchObject({ code: "WORKSPACE_ACCESS_DENIED" });
  await expect(agent.getUsage()).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  await expect((await agent.openWorkspace(own.path)).submit("")).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  await expect(
    (await tenant.openWorkspace(own.path)).submit("", { allowNet: ["example.invalid"] }),
  ).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  await expect(own.submit("", { allowNet: ["example.invalid"] })).rejects.toThrow("--allow-net");

  expect(await tenant.cancelRun(runs[0].runId)).toMatchObject({ state: "failed" });
  await expect(result).rejects.toMatchObject({
    code: "DENO_EXECUTION_CANCELLED",
    message: expect.stringContaining("cancelRun"),
  });
  expect(await operator.getRun(otherRunId)).toMatchObject({ state: "running" });
  await operator.cancelRun(otherRunId);
  expect(new Set((await tenant.getUsage()).map(({ workspace }) => workspace))).toEqual(new Set([own.path]));
});

test("a Workspace's token gets no text of the operator's runs there, and cannot cancel them or take their keys", async () => {
  const server = await startTestServer({ runtimeFullAccess: true }, { allowFullAccess: true });
  const operator = connectClient(server, { runtimeFullAccess: true });
  const workspace = await operator.openWorkspace(createTempDirectory());
  const token = await operator.createToken({ workspace: workspace.path });
  const tenant = connectClient({ ...server, token });
  const records: unknown[] = [];
  tenant.onRun((record) => records.push(record));
  const script = "console.log(Deno.args[0]); throw new Error(Deno.args[0])";
  const createOptions = (text: string) => ({ args: [text], labels: { text } });
  const submit = async (client: Pedelec, text: string) => {
    const options = { ...createOptions(text), idempotencyKey: "key" };
    const { runId } = await (await client.openWorkspace(workspace.path)).submit(script, options);
    return client.getRun(runId, UNTIL_ENDED);
  };

  const ownRun = await submit(tenant, "own");
  const ownFields = { scopedToken: true, labels: { text: "own" }, failure: { message: "own" } };
  expect(ownRun).toMatchObject({ ...ownFields, result: { stdout: "own\n" } });
  const operatorRun = await submit(operator, "confidential");
  expect(operatorRun).toMatchObject({ result: { stdout: "confidential\n" } });
  const session = await workspace.createSession({ runtimeFullAccess: true });
  await session.run(script, createOptions("confidential"));

  await expect.poll(() => records).toMatchObject([ownFields, { exitCode: 1 }, { exitCode: 1 }]);
  const redactedRun = await tenant.getRun(operatorRun.runId);
  expect(redactedRun).toMatchObject({ state: "completed", error: { code: "UNAUTHORIZED" } });
  const { runs } = await tenant.listRuns();
  const { body: failures } = await sendRequest({ url: server.url, token }, "/v1/failures");
  expect([runs.length, failures.length]).toEqual([3, 3]);
  expect(JSON.stringify([records, redactedRun, runs, failures])).not.toContain("confidential");
  const runningId = await submitEndlessRun(workspace);
  await expect(tenant.cancelRun(runningId)).rejects.toMatchObject({ code: "UNAUTHORIZED" });
  expect(await operator.cancelRun(runningId)).toMatchObject({ errorCode: "DENO_EXECUTION_CANCELLED" });
});

test("a queued run survives a restart with its module and its encrypted secret, under the new service's policy", async () => {
  const home = createTempDirectory();
  const secretValue = "a-secret-value-0123456789";
  const receivedHeaders: string[] = [];
  const { host } = await startLoopbackServer((request, response) => {
    receivedHeaders.push(request.headers.authorization);
    response.end();
  });
  const first = await startTestServer({ home, maxConcurrentRuns: 1 }, { allowNet: [host] });
  const client = connectClient(first);
  const recordedRunIds: string[] = [];
  first.service.onRun(({ runId }) => recordedRunIds.push(runId));
  const workspace = await client.openWorkspace(createTempDirectory());
  const runningId = await submitEndlessRun(workspace);
  const entry = join(createTempDirectory({ "url.ts": `export default "http://${host}/";` }), "url.ts");
  const script = `import url from "url-module"; await fetch(url, { headers: { authorization: Deno.env.get("KEY") } });`;
  const options = {
    allowNet: [host],
    secrets: { KEY: { value: secretValue, hosts: [host] } },
    runtimeModules: [defineRuntimeModule({ name: "url-module", entry })],
  };
  await expect(workspace.submit(script, options)).rejects.toThrow("$PEDELEC_SECRETS_KEY");
  vi.stubEnv("PEDELEC_SECRETS_KEY", "k".repeat(32));
  const { runId } = await workspace.submit(script, options);
  await workspace.submit(ENDLESS_SCRIPT.replace(`"started", ""`, `"restarted", ""`));
  const deniedRunId = (await workspace.submit(script, options)).runId;
  const expiredRunId = (await workspace.submit("", { queueTimeoutMs: 3_600_000 })).runId;
  const directory = join(home, "runs-v1");
  expect(
    readdirSync(directory).filter(
      (name) => !name.endsWith(".lock") && readFileSync(join(directory, name)).includes(secretValue),
    ),
  ).toEqual([]);
  await first.close(0);
  expect(recordedRunIds).toEqual([runningId]);
  expect(readdirSync(directory)).toEqual(["runs.sqlite"]);

  // An embedded client has neither the service's policy nor its tools, so it leaves the run alone.
  expect(await createTestClient({ home }).getRun(runId)).toMatchObject({ state: "queued" });
  const second = await startTestServer({ home, maxConcurrentRuns: 1 }, { allowNet: [host] });
  expect(await second.service.getRun(runId, UNTIL_ENDED)).toMatchObject({ state: "completed", exitCode: 0 });
  expect(await second.service.getRun(runningId, {})).toMatchObject({ errorCode: "DENO_EXECUTION_CANCELLED" });
  await second.close(0);

  vi.spyOn(Date, "now").mockImplementation(() => Math.floor(performance.timeOrigin + performance.now()) + 3_600_000);
  onTestFinished(() => void vi.restoreAllMocks());
  const { service } = await startTestServer({ home });
  const deniedRun = await service.getRun(deniedRunId, UNTIL_ENDED);
  expect(deniedRun).toMatchObject({ failure: { name: "NotCapable" } });
  expect(deniedRun.queuedMs).toBeGreaterThan(3_600_000);
  expect(await service.getRun(expiredRunId, UNTIL_ENDED)).toMatchObject({ errorCode: "QUEUE_TIMEOUT" });
  expect(receivedHeaders).toEqual([secretValue]);
  using database = new DatabaseSync(join(directory, "runs.sqlite"));
  expect(database.prepare("SELECT request FROM submissions UNION ALL SELECT code FROM modules").all()).toEqual([]);
});

test("processes on one state directory share keys, and see, await and cancel each other's runs", async () => {
  const home = createTempDirectory();
  const [first, second] = (await Promise.all([1, 2].map(() => startTestServer({ home })))).map(connectClient);
  const path = createTempDirectory();
  const workspaces = await Promise.all([first, second].map((client) => client.openWorkspace(path)));
  const submissions = await Promise.all(workspaces.map((workspace) => workspace.submit("", { idempotencyKey: "key" })));
  expect(submissions[1]).toEqual(submissions[0]);
  const runId = await submitEndlessRun(workspaces[0]);
  await expect.poll(() => second.getRun(runId)).toMatchObject({ state: "running" });
  await second.cancelRun(runId);
  expect(await second.getRun(runId, UNTIL_ENDED)).toMatchObject({ errorCode: "DENO_EXECUTION_CANCELLED" });
});

test("an embedded client stores only what it submits, and its successor resumes the queue", async () => {
  const home = createTempDirectory();
  const first = createTestClient({ home, maxConcurrentRuns: 1 });
  const workspace = await first.openWorkspace(createTempDirectory());
  await workspace.run("");
  expect(existsSync(join(home, "runs-v1"))).toBe(false);
  const runningId = await submitEndlessRun(workspace);
  const { runId } = await workspace.submit("console.log(42)");
  await first.close({ drainMs: 0 });

  const second = createTestClient({ home });
  expect(await second.getRun(runId, UNTIL_ENDED)).toMatchObject({ result: { stdout: "42\n" } });
  const drained = (await second.openWorkspace(workspace.path)).submit("");
  await second.close();
  expect((await createTestClient({ home }).listRuns()).runs).toMatchObject([
    { ...(await drained), state: "completed" },
    { runId },
    { runId: runningId, state: "failed" },
  ]);
});

test("a full queue rejects a submission, and costs neither an accepted run nor another Workspace anything", async () => {
  const pedelec = createTestClient({ maxConcurrentRuns: 1, maxQueuedRuns: 2 });
  const [busy, quiet] = await Promise.all([1, 2].map(() => pedelec.openWorkspace(createTempDirectory())));
  const runningId = await submitEndlessRun(busy);
  const accepted = [await busy.submit("", { idempotencyKey: "key" }), await busy.submit("")];
  await expect(busy.submit("")).rejects.toMatchObject({ code: "QUEUE_FULL" });
  expect(await busy.submit("", { idempotencyKey: "key" })).toEqual(accepted[0]);
  accepted.push(await quiet.submit(""));
  const attachedRuns = Promise.all([quiet.run(""), busy.run("")]);
  await pedelec.cancelRun(runningId);
  await attachedRuns;
  for (const { runId } of accepted) expect(await pedelec.getRun(runId, UNTIL_ENDED)).toMatchObject({ exitCode: 0 });
});

test("a service does not start on the store of a later release", async () => {
  const home = createTempDirectory({ "runs-v1/runs.sqlite": "" });
  using database = new DatabaseSync(join(home, "runs-v1/runs.sqlite"));
  database.exec("PRAGMA user_version = 3");
  await expect(startTestServer({ home })).rejects.toThrow("a later release wrote it in version 3");
});

test("a full disk rejects submissions with its cause, and loses nothing that was accepted", async (context) => {
  const disk = mountSmallDisk(context);
  const home = join(disk, "home");
  const server = await startTestServer({ home, maxConcurrentRuns: 1 });
  const pedelec = connectClient(server);
  const workspace = await pedelec.openWorkspace(createTempDirectory());
  const held = await holdRun(workspace);
  const { runId } = await workspace.submit(`console.log("x".repeat(100_000))`);
  expect(() => writeFileSync(join(disk, "filler"), new Uint8Array(2 ** 25))).toThrow("ENOSPC");
  const diskFull = { message: expect.stringContaining("disk is full"), details: { diskFull: true } };
  await expect(workspace.submit("")).rejects.toMatchObject(diskFull);
  held.release();
  const onResult = vi.fn();
  const heldResult = held.result.then(onResult);
  expect((await pedelec.getRun(runId, UNTIL_ENDED)).result.stdout).toHaveLength(100_001);
  await expect(workspace.run("")).rejects.toMatchObject({ ...diskFull, code: "CORE_RUNTIME_UNAVAILABLE" });
  await expect(pedelec.getUsage()).rejects.toMatchObject(diskFull);
  expect(onResult).not.toHaveBeenCalled();

  rmSync(join(disk, "filler"));
  await heldResult;
  await server.close(0);
  const successor = createTestClient({ home });
  expect((await successor.listRuns()).runs).toMatchObject([{ runId, exitCode: 0 }, { exitCode: 0 }]);
  expect((await successor.getRun(runId)).result.stdout).toHaveLength(100_001);
});

test("a run whose record cannot be committed within its timeoutMs rejects, and is counted later", async () => {
  const home = createTempDirectory();
  const pedelec = connectClient(await startTestServer({ home }));
  const workspace = await pedelec.openWorkspace(createTempDirectory());
  await workspace.run("");
  using database = new DatabaseSync(join(home, "runs-v1/runs.sqlite"), { timeout: 10_000 });
  database.exec("CREATE TRIGGER fail_write BEFORE INSERT ON usage BEGIN SELECT raise(ABORT, 'write failed'); END");
  await expect(workspace.run("console.log(42)", { timeoutMs: 3000 })).rejects.toMatchObject({
    code: "RUN_LOST",
    message: expect.stringContaining("write failed"),
    details: { exitCode: 0, stdout: "42\n" },
  });
  await expect(workspace.run("")).rejects.toMatchObject({ code: "CORE_RUNTIME_UNAVAILABLE" });

  database.exec("DROP TRIGGER fail_write");
  expect((await pedelec.getUsage()).reduce((runCount, { runs }) => runCount + runs, 0)).toBe(2);
  expect(await workspace.run("")).toMatchObject({ exitCode: 0 });
});

test("an outcome that cannot be written blocks neither new runs nor the retry of their records", async () => {
  const home = createTempDirectory();
  const pedelec = connectClient(await startTestServer({ home }));
  const workspace = await pedelec.openWorkspace(createTempDirectory());
  using database = new DatabaseSync(join(home, "runs-v1/runs.sqlite"), { timeout: 10_000 });
  for (const table of ["outcomes", "usage"])
    database.exec(`CREATE TRIGGER fail_${table} BEFORE INSERT ON ${table} BEGIN SELECT raise(ABORT, 'failed'); END`);
  await pedelec.getRun((await workspace.submit("")).runId, UNTIL_ENDED);
  const result = workspace.run("");
  await expect.poll(() => pedelec.stats()).toMatchObject({ completed: 2 });
  await pedelec.listRuns();

  database.exec("DROP TRIGGER fail_usage");
  expect(await result).toMatchObject({ exitCode: 0 });
  expect(await workspace.run("")).toMatchObject({ exitCode: 0 });
});
