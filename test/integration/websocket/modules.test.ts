import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { createClient } from "../server/requests.ts";
import { createProxiedClient } from "./proxy.ts";

const SIZE = 200_000;
const SCRIPT = `import value from "m"; export default () => value`;

/** As the Vite plugin leaves a module. */
function createPreparedModule(value: unknown, padding = 0, name = "m") {
  const code = `export default ${JSON.stringify(value)}; //${"x".repeat(padding)}`;
  return { name, prepared: { code, hash: createHash("sha256").update(code).digest("hex") } };
}

const importValue = (workspace, ...runtimeModules) => workspace.call(SCRIPT, undefined, { runtimeModules });

test("a module's code is sent once for each connection, and again after a cache miss", async () => {
  const { proxy, pedelec, workspace } = await createProxiedClient();
  const module = createPreparedModule(1, SIZE);
  const countUploadsIn20Runs = async () => {
    proxy.uploadedBytes = 0;
    const values = await Promise.all(Array.from({ length: 20 }, () => importValue(workspace, module)));
    expect(values).toEqual(Array(20).fill(1));
    return Math.floor(proxy.uploadedBytes / SIZE);
  };
  expect(await countUploadsIn20Runs()).toBe(1);
  expect(await countUploadsIn20Runs()).toBe(0);

  proxy.disconnect();
  await pedelec.stats().catch(() => {});
  expect(await countUploadsIn20Runs()).toBe(1);

  // More modules than the service caches, so the second run has cache misses.
  const many = Array.from({ length: 1001 }, (_, n) => createPreparedModule(n, 0, n === 2 ? "m" : `m${n}`));
  expect([await importValue(workspace, ...many), await importValue(workspace, ...many)]).toEqual([2, 2]);
  expect(await countUploadsIn20Runs()).toBe(1);
  expect((await pedelec.stats()).submitted).toBe(82);
});

test("code with a forged hash is rejected, and never reaches another client's run", async () => {
  const { server, workspace } = await createProxiedClient();
  const other = await createClient(server).openWorkspace(workspace.path);
  const genuine = createPreparedModule("honest");
  const forged = { name: "m", prepared: { ...createPreparedModule("forged").prepared, hash: genuine.prepared.hash } };
  const expectedError = { code: "INVALID_INPUT", message: expect.stringContaining("SHA-256") };
  await expect(importValue(workspace, forged)).rejects.toMatchObject(expectedError);
  expect(await importValue(other, genuine)).toBe("honest");
  // This call sends only the hash, which must not resolve to the other client's code.
  await expect(importValue(workspace, forged)).rejects.toMatchObject(expectedError);
  expect(await importValue(workspace, genuine)).toBe("honest");
});
