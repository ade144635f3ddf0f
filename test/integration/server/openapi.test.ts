import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { execa } from "execa";
import { generateApi } from "swagger-typescript-api";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { createClient, createErrorResponse, sendRequest, startTenantServer } from "./requests.ts";

/** Calls every operation. It must compile against the generated types. */
const CONSUMER = `
import { Api, ContentType } from "./api.ts";

export async function callEveryOperation(baseUrl: string, token: string, customFetch: typeof fetch) {
  const securityWorker = () => ({ headers: { authorization: "Bearer " + token } });
  const { v1, metrics } = new Api({ baseUrl, securityWorker, customFetch });
  const workspace = "a";
  const script = "export default (x) => (console.log(x), x * 2)";
  const path = encodeURIComponent("in/é 1.txt");
  // This generator can send only text as a raw body.
  await v1.uploadFile(path, { workspace }, "héllo" as never, { type: ContentType.Text });
  const { runId } = (await v1.submit({ workspace, script, input: 4 }, { headers: { "Idempotency-Key": "k" } })).data.result;
  const hung = (await v1.submit({ workspace, script: "for (;;);", labels: { job: "7" } })).data.result;
  // @ts-expect-error The request has no such option.
  const rejection = await v1.run({ workspace, script, timeout: 1 }).catch((response) => response.error);
  return {
    stdout: (await v1.run({ workspace, script, input: 1, trackChanges: true })).data.result.stdout,
    value: (await v1.call({ workspace, script, input: 2, reuse: true })).data.result,
    storedValue: (await v1.getRun(runId, { waitMs: 60_000 })).data.result.result?.value,
    cancelCode: (await v1.cancelRun(hung.runId)).data.result.errorCode,
    storedErrorCode: (await v1.getRun(hung.runId)).data.result.error?.code,
    failedIds: (await v1.listRuns({ workspace, onlyFailures: true })).data.result.runs.map((run) => run.runId === hung.runId),
    runCount: (await v1.getUsage({ from: "2020-01-01" })).data.result.reduce((sum, { runs }) => sum + runs, 0),
    files: (await v1.listFiles({ workspace, path: "in" })).data.result,
    text: await (await v1.readFile(path, { workspace }, { format: "blob" })).data.text(),
    deleted: (await v1.deleteFile(path, { workspace })).data.ok,
    failedCount: (await v1.getStats({ byWorkspace: true })).data.failed,
    failureCount: (await v1.listFailures()).data.length,
    scope: (await v1.getInfo()).data.result.token.scope,
    hasMetrics: (await metrics.getMetrics({ format: "text" })).data.includes("pedelec_workers"),
    rejectionCode: rejection.error.code,
  };
}`;

async function loadDocument(url: string) {
  const { body: document } = await sendRequest({ url }, "/openapi.json");
  const ajv = addFormats(new Ajv2020({ strict: false })).addSchema(document, "document");
  return { document, getValidator: (reference: string) => ajv.getSchema(`document${reference}`) };
}

test("a generated client calls every operation, and each response matches the document", async () => {
  const server = await startTenantServer();
  const { document, getValidator } = await loadDocument(server.url);
  const directory = createTempDirectory({ "consumer.ts": CONSUMER, "package.json": '{ "type": "module" }' });
  const { files } = await generateApi({ spec: structuredClone(document), output: false, silent: true });
  writeFileSync(join(directory, "api.ts"), files[0].fileContent);
  const compilerOptions = { strict: true, module: "nodenext", types: [], rewriteRelativeImportExtensions: true };
  writeFileSync(join(directory, "tsconfig.json"), JSON.stringify({ compilerOptions }));
  await execa("tsc", ["-p", directory], { preferLocal: true });

  const operations = Object.entries<object>(document.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method })),
  );
  const calledIds = new Set<string>();
  const fetchAndValidate: typeof fetch = async (url, init) => {
    const response = await fetch(url, init);
    const { operationId, responses } = operations.find(
      ({ path, method }) =>
        method === init.method.toLowerCase() &&
        new RegExp(`^${path.replace(/\{.*\}/, ".+")}$`).test(new URL(url as string).pathname),
    );
    calledIds.add(operationId);
    const mediaType = response.headers.get("content-type").split(";")[0];
    const { schema } = responses[response.ok ? response.status : "default"].content[mediaType];
    if (schema.$ref) {
      const validate = getValidator(schema.$ref);
      validate(await response.clone().json());
      expect.soft(validate.errors, operationId).toBeNull();
    }
    return response;
  };
  const { callEveryOperation } = await import(join(directory, "consumer.js"));
  expect(await callEveryOperation(server.url, server.token, fetchAndValidate)).toEqual({
    stdout: "1\n",
    value: 4,
    storedValue: 8,
    cancelCode: "DENO_EXECUTION_CANCELLED",
    storedErrorCode: "DENO_EXECUTION_CANCELLED",
    failedIds: [true],
    runCount: 4,
    files: ["in/é 1.txt"],
    text: "héllo",
    deleted: true,
    failedCount: 1,
    failureCount: 1,
    scope: "service",
    hasMetrics: true,
    rejectionCode: "INVALID_INPUT",
  });
  expect([...calledIds].sort()).toEqual(operations.map(({ operationId }) => operationId).sort());
});

test("the document and the service agree on which values each field of a request takes", async () => {
  const server = await startTenantServer({ maxConcurrentRuns: 1, maxQueuedRuns: 0 }, { allowNet: ["*"] });
  const { document, getValidator } = await loadDocument(server.url);
  // With the only slot taken, a valid request is refused as QUEUE_FULL, and no script runs.
  (await createClient(server).openWorkspace("b"))
    .run("await new Promise(() => setInterval(() => {}, 1e6))")
    .catch(() => {});
  await expect.poll(() => server.service.stats({})).toMatchObject({ running: 1 });
  const values = [
    ...[null, false, -1, 0, 1, 1.5, 1e15, "", "a", "commonjs", [], ["a"], [1], {}],
    ...[{ a: "b" }, { a: 1 }, { "": "b" }, { "a=": "b" }, { base64: "AA==" }, { a: "b".repeat(257) }],
    ...[[{ name: "a", code: "" }], [{ name: "./a", code: "" }], [{ name: "a" }]],
    ...[{ A: { value: "abcd", hosts: ["a"] } }, { A: { value: "abc", hosts: ["a"] } }, { A: { value: "abcd" } }],
  ];
  const validate = getValidator("#/components/schemas/CallRequest");
  const names = [...Object.keys(document.components.schemas.CallRequest.properties), "unknownOption"];
  const mismatches = [];
  for (const name of names) {
    for (const value of values) {
      const body = { workspace: "a", script: "", [name]: value };
      const { status } = await sendRequest(server, "/v1/call", body);
      if (validate(body) !== (status !== 400)) mismatches.push({ name, value, status });
    }
  }
  expect(names).toEqual(expect.arrayContaining(["env", "secrets", "reuse", "timeoutMs"]));
  expect(mismatches).toEqual([]);
});

test("a scoped token submits, reads and cancels only its own runs over HTTP", async () => {
  const server = await startTenantServer();
  const createTarget = async (scope) => ({ url: server.url, token: await createClient(server).createToken(scope) });
  const [owner, otherTenant] = [await createTarget({ workspace: "a" }), await createTarget({ workspace: "b" })];
  const reader = await createTarget({ workspace: "a", readOnly: true });
  const submit = (target, script, key) =>
    sendRequest(target, "/v1/runs", { workspace: "a", script }, { headers: { "idempotency-key": key } });
  const { status, headers, body } = await submit(owner, "for (;;);", "key");
  const path = `/v1/runs/${body.result.runId}`;
  expect([status, new URL(headers.location, `${server.url}/v1/runs`).pathname]).toEqual([202, path]);
  expect((await submit(owner, "for (;;);", "key")).body).toEqual(body);
  expect(await submit(owner, "", "key")).toMatchObject(createErrorResponse(409, "IDEMPOTENCY_CONFLICT"));
  for (const method of ["GET", "DELETE"])
    expect(await sendRequest(otherTenant, path, undefined, { method })).toMatchObject(
      createErrorResponse(404, "RUN_NOT_FOUND"),
    );
  expect((await sendRequest(otherTenant, "/v1/runs")).body.result.runs).toEqual([]);
  expect((await sendRequest(reader, path, undefined, { method: "DELETE" })).status).toBe(401);
  expect((await sendRequest(owner, path, undefined, { method: "DELETE" })).body.result.state).toBe("failed");
  const { runId } = (await submit(reader, 'Deno.writeTextFileSync("b", "")', "write")).body.result;
  const { result: run } = (await sendRequest(reader, `/v1/runs/${runId}?waitMs=60000`)).body;
  expect(run.result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("NotCapable") });
});
