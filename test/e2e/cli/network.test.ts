import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { createCliFixture } from "./fixture.ts";

const API_KEY = "sk-confidential-0123";

const startOrdersApi = () =>
  startLoopbackServer(({ url, headers }, response) => {
    const isAuthorized = headers.authorization === `Bearer ${API_KEY}` && url === "/orders?status=paid";
    response
      .writeHead(isAuthorized ? 200 : 401)
      .end(JSON.stringify([{ amount: 40 }, { amount: 2, echo: headers.authorization }]));
  });

test("the code step example calls an API with its secret, and bills CPU time", async () => {
  const { origin } = await startOrdersApi();
  const path = fileURLToPath(new URL("../../../examples/code-step/main.ts", import.meta.url));
  const env = { ORDERS_API_KEY: API_KEY, PEDELEC_HOME: createTempDirectory() };
  const { stdout } = await execa(process.execPath, [path, origin], { env });
  expect(stdout).toContain('{"total":42,"key":"pedelec-secret-ORDERS_API_KEY-placeholder"}');
  expect(Number(/^Billed acme ([\d.]+) cents/m.exec(stdout)?.[1])).toBeGreaterThan(0);
});

test("--allow-net and --secret work through a service, whose log and trace hold no secret", async () => {
  const { host, origin } = await startOrdersApi();
  const { cli, serve, readStdout } = createCliFixture();
  const { child, url } = await serve(["--allow-net", `a.test,${host}`], {
    PEDELEC_LOG: "trace",
    NODE_DEBUG: "pedelec",
  });
  const input = `const headers = { authorization: "Bearer " + Deno.env.get("API_KEY") };
    const response = await fetch("${origin}/orders?status=paid", { headers });
    throw new Error(response.status + (await response.text()));`;
  const run = (env: object) =>
    cli(["run", "-", "--url", url, "--allow-net", host, "--secret", `API_KEY=${host}`], { input, env });
  const createToken = (...flags: string[]) => readStdout("token", "--workspace", ".", ...flags);

  const { stderr } = await run({ API_KEY, PEDELEC_TOKEN: await createToken("--allow-net", host) });
  expect(stderr).toMatch(/Error: 200.*"Bearer pedelec-secret-API_KEY-placeholder"/);
  expect((await run({ API_KEY, PEDELEC_TOKEN: await createToken() })).stderr).toMatch(/^UNAUTHORIZED: .*allowNet/);
  expect((await run({})).stderr).toContain("The environment variable API_KEY must hold the secret's value");
  child.kill();
  const log = (await child).stderr;
  expect(log).toContain("runId");
  expect(log + stderr).not.toContain(API_KEY);
});
