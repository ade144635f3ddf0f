import { once } from "node:events";
import { execa } from "execa";
import { computeTiming, type Interval } from "../harness/load.ts";
import { addRatios, type CustomCase } from "../harness/measure.ts";
import { createDenoRun, RUN_ARGS } from "../implementations/deno-run.ts";
import { createEmbedded } from "../implementations/embedded.ts";
import { createTempDirectory } from "../support/temp-directory.ts";

const WARM_UP_ROUNDS = 10;
const TIMED_ROUNDS = 10;

/** The server has a process of its own, since it would otherwise compete with the host. */
const createServerSource = (byteCount: number): string => `
  const body = Buffer.alloc(${byteCount}, "a");
  const server = require("node:http").createServer((_, response) => response.end(body));
  server.listen(0, "127.0.0.1", () => console.log("127.0.0.1:" + server.address().port));`;

/** Sequential requests on a loopback connection. The script times each, so that Deno's start is not counted. */
const createFetchCase = (name: string, byteCount: number, requestCount: number): CustomCase => ({
  name,
  async measure() {
    await using cleanup = new AsyncDisposableStack();
    const server = execa(process.execPath, ["-e", createServerSource(byteCount)], { reject: false });
    cleanup.defer(() => void server.kill());
    const host = String((await once(server.stdout, "data"))[0]).trim();
    const workspace = cleanup.use(createTempDirectory());
    const script = `const latencies = [];
      for (let index = 0; index < ${requestCount}; index++) {
        const startTime = performance.now();
        const { length } = await (await fetch("http://${host}")).bytes();
        latencies.push(performance.now() - startTime);
        if (length !== ${byteCount}) throw new Error("The body has " + length + " bytes");
      }
      console.log(JSON.stringify(latencies));`;
    const entries = [];
    for (const implementation of [
      createDenoRun("deno run", RUN_ARGS.toSpliced(1, 0, `--allow-net=${host}`)),
      createEmbedded(() => ({ allowNet: [host] })),
    ]) {
      const runner = cleanup.use(await implementation.open(workspace.path));
      entries.push({ implementation: implementation.name, runner, intervals: [] as Interval[] });
    }
    for (let round = -WARM_UP_ROUNDS; round < TIMED_ROUNDS; round++) {
      for (const { runner, intervals } of entries) {
        const { stdout, stderr, exitCode } = await runner.run(script);
        if (exitCode !== 0) throw new Error(`The script exited with code ${exitCode}: ${stderr}`);
        const latencies: number[] = JSON.parse(stdout);
        if (round >= 0) intervals.push({ durationMs: latencies.reduce((sum, ms) => sum + ms), latencies });
      }
    }
    return addRatios(
      entries.map(({ implementation, intervals }) => ({ implementation, ...computeTiming(1, intervals) })),
    );
  },
});

export const smallFetch: CustomCase = createFetchCase("fetch", 1024, 300);
export const largeFetch: CustomCase = createFetchCase("fetch-large", 4 * 2 ** 20, 4);
