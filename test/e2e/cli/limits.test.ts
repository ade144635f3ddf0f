import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execaNode } from "execa";
import { expect, test } from "vitest";
import manifest from "../../../package.json" with { type: "json" };
import { createErrorResponse, sendRequest } from "../../integration/server/requests.ts";
import { formatJsonLines, parseResults } from "./command.ts";
import { createCliFixture } from "./fixture.ts";

const SPIN = "for (;;);";
const WRITE = `Deno.writeFileSync("data", new Uint8Array(2 ** 21));`;
const USAGE = { cpuTimeMs: expect.any(Number), peakMemoryMb: expect.any(Number) };

test("batch takes cpuTimeoutMs and maxWriteMb as flags and as fields, and prints each job's usage", async () => {
  const input = formatJsonLines([
    { id: "spin", script: SPIN },
    { id: "write", script: WRITE, cpuTimeoutMs: 10_000 },
    { id: "raised", script: WRITE, cpuTimeoutMs: 10_000, maxWriteMb: 2 },
  ]);
  const { stdout } = await createCliFixture().cli(["batch", "-", "--cpu-timeout-ms", "50", "--max-write-mb", "1"], {
    input,
  });
  expect(parseResults(stdout)).toMatchObject({
    spin: { error: { code: "DENO_EXECUTION_CPU_LIMIT", details: USAGE } },
    write: { error: { code: "DENO_EXECUTION_WRITE_LIMIT", details: USAGE } },
    raised: { result: { exitCode: 0, ...USAGE } },
  });
});

test("a service's cpuTimeoutMs and maxWriteMb are its defaults and its maximums", async () => {
  const { cwd, serve } = createCliFixture();
  const token = crypto.randomUUID();
  const { url } = await serve(["--cpu-timeout-ms", "500", "--max-write-mb", "1"], { PEDELEC_TOKEN: token });
  const run = (fields: object) => sendRequest({ url, token }, "/v1/run", { workspace: join(cwd, "a"), ...fields });
  expect((await run({ script: "" })).body.result).toMatchObject(USAGE);
  expect(await run({ script: SPIN })).toMatchObject(createErrorResponse(422, "DENO_EXECUTION_CPU_LIMIT"));
  const lowered = await run({ script: WRITE, maxWriteMb: 8 });
  expect(lowered).toMatchObject(createErrorResponse(422, "DENO_EXECUTION_WRITE_LIMIT"));
  expect(lowered.body.error.message).toContain("lowered maxWriteMb from 8 to its own limit of 1");
});

test("a Thread keeps the limits of its config file for its Agent's runs", async () => {
  const { cwd, home, readStdout, serve } = createCliFixture();
  writeFileSync(join(cwd, "config.json"), JSON.stringify({ limits: { cpuTimeoutMs: 500, maxWriteMb: 1 } }));
  const threadId = await readStdout("thread", "create", "--config", "config.json");
  await serve();
  const run = async (input: string) =>
    (
      await execaNode(manifest.bin["pedelec-ts-runtime"], ["--thread-id", threadId, "run", "-"], {
        input,
        env: { PEDELEC_HOME: home },
        reject: false,
        ipc: false,
      })
    ).stderr;
  expect(await run(SPIN)).toContain("DENO_EXECUTION_CPU_LIMIT");
  expect(await run(WRITE)).toContain("DENO_EXECUTION_WRITE_LIMIT");
});
