import { expect, test } from "vitest";
import { createErrorResponse, sendRequest, startTenantServer } from "./requests.ts";

test("Runtime Modules are given by their code, for that run alone", async () => {
  const server = await startTenantServer();
  const script = 'import { n } from "@a/lib"; export default (): number => n';
  const call = (runtimeModules, check?) =>
    sendRequest(server, "/v1/call", { workspace: "a", script, runtimeModules, check });
  const lib = (n, types?) => [{ name: "@a/lib", code: `export const n = ${n};`, types }];
  for (const n of [1, 2]) expect((await call(lib(n))).body).toEqual({ ok: true, result: n });
  expect(await call(undefined)).toMatchObject(createErrorResponse(422, "SCRIPT_FAILED"));
  expect((await call(lib(3, "export const n: number;"), true)).body.result).toBe(3);
  expect(await call(lib(3, "export const n: string;"), true)).toMatchObject(
    createErrorResponse(422, "TYPE_CHECK_FAILED"),
  );
  for (const bad of [{}, [null], [{ name: "a" }], [{ code: "" }], [...lib(1), ...lib(2)]]) {
    expect(await call(bad), JSON.stringify(bad)).toMatchObject(createErrorResponse(400, "INVALID_INPUT"));
  }
});
