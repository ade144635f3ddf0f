import { type IncomingMessage, request } from "node:http";
import { json } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { setTimeout } from "node:timers/promises";
import { defineTool, type Pedelec, type PedelecError } from "pedelec-runtime";
import { AgentConnection } from "../../src/server/agent-socket/connection.ts";

const MIB = 2 ** 20;

export interface NoisyTenant {
  url: string;
  /** A Workspace's token. */
  token: string;
  path: string;
  workspace: Awaited<ReturnType<Pedelec["openWorkspace"]>>;
  /** A Workspace on a small file system of its own, if one could be mounted. */
  smallDisk?: NoisyTenant["workspace"];
  /** Returns `fullSize` in the benchmark, and a fraction of it in the test. */
  scale(fullSize: number): number;
}

export interface Scenario {
  name: string;
  /** Resolves to the outcome of each request: `ok`, or an error code. */
  run(tenant: NoisyTenant): Promise<string[]>;
}

const getOutcome = (operation: Promise<unknown>): Promise<string> =>
  operation.then(
    () => "ok",
    (error: PedelecError) => error.code ?? error.message,
  );

const runConcurrently = (count: number, start: (index: number) => Promise<unknown>): Promise<string[]> =>
  Promise.all(Array.from({ length: count }, (_, index) => getOutcome(start(index))));

/** Resolves with the response's body unread. */
function postCall({ url, token }: Pick<NoisyTenant, "url" | "token">, body: string | Buffer): Promise<IncomingMessage> {
  const headers = { authorization: `Bearer ${token}` };
  return new Promise((resolve, reject) => {
    request(
      `${url}/v1/call`,
      { method: "POST", agent: false, headers: { ...headers, connection: "keep-alive" } },
      resolve,
    )
      .on("error", reject)
      .end(body);
  });
}

/** Rejects with the error in a response. It does not read the body of a successful one. */
async function assertSuccess(response: IncomingMessage): Promise<IncomingMessage> {
  if (response.statusCode !== 200) throw ((await json(response)) as { error: PedelecError }).error;
  return response;
}

async function callOverHttp(tenant: Pick<NoisyTenant, "url" | "token">, body: string | Buffer): Promise<void> {
  await finished((await assertSuccess(await postCall(tenant, body))).resume());
}

async function runWithTool(tenant: NoisyTenant, argsSchema: Record<string, unknown>, args: string): Promise<string[]> {
  const tool = defineTool({ name: "check", description: "Accepts anything.", argsSchema, handler: () => true });
  const script = `import { callTool } from "pedelec:tools";
    console.log(await callTool("check", ${args}).then(() => "ok", (error) => error.code));`;
  return [(await runInNewSession(tenant, script, [tool])).trim()];
}

/** Runs `script` as the Agent of a new Session, and resolves to its stdout. */
async function runInNewSession(
  { workspace, url, token }: NoisyTenant,
  script: string,
  tools: ReturnType<typeof defineTool>[] = [],
): Promise<string> {
  const { sessionId } = await workspace.createSession({ skills: { tools } });
  return (await new AgentConnection(sessionId, { url, token }).run({ script })).stdout;
}

const createSleepScript = (ms: number): string => `await new Promise((resolve) => setTimeout(resolve, ${ms}));`;

/** What a tenant with a Workspace token can do to harm the others. */
export const SCENARIOS: Scenario[] = [
  {
    name: "type checks of huge types",
    run({ workspace, scale }) {
      const declarations = Array.from(
        { length: scale(600) },
        (_, index) =>
          `export const v${index}: \`${index}-\${D}\${D}\${D}\${D}\${0 | 1 | 2 | 3 | 4}\` = "${index}-00000";`,
      );
      const script = `type D = 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9;\n${declarations.join("\n")}`;
      return runConcurrently(2, () => workspace.run(script, { check: true }));
    },
  },
  {
    name: "a value of ten million objects",
    run(tenant) {
      const script = `export default () => Array(${tenant.scale(10_000_000)}).fill({})`;
      return runConcurrently(1, () => callOverHttp(tenant, JSON.stringify({ workspace: tenant.path, script })));
    },
  },
  {
    name: "an option of ten million objects",
    run(tenant) {
      const args = `[${"{},".repeat(tenant.scale(10_000_000))}{}]`;
      const body = `{"workspace":${JSON.stringify(tenant.path)},"script":"","args":${args}}`;
      return runConcurrently(1, () => callOverHttp(tenant, body));
    },
  },
  {
    name: "twenty 60 MiB inputs over HTTP",
    run(tenant) {
      const input = "x".repeat(tenant.scale(60 * MIB));
      const script = "export default (text) => text.length";
      const body = Buffer.from(JSON.stringify({ workspace: tenant.path, script, input }));
      return runConcurrently(20, () => callOverHttp(tenant, body));
    },
  },
  {
    name: "twenty 60 MiB inputs over the WebSocket",
    run({ workspace, scale }) {
      const input = "x".repeat(scale(60 * MIB));
      return runConcurrently(20, () => workspace.call("export default (text) => text.length", input));
    },
  },
  {
    name: "forty 30 MiB replies that are never read",
    async run(tenant) {
      const script = `export default () => "x".repeat(${tenant.scale(30 * MIB)})`;
      const body = JSON.stringify({ workspace: tenant.path, script });
      const responses: IncomingMessage[] = [];
      const outcomes = await runConcurrently(40, async () =>
        responses.push(await assertSuccess(await postCall(tenant, body))),
      );
      outcomes.push(await getOutcome(callOverHttp(tenant, body)));
      await setTimeout(tenant.scale(1000));
      for (const response of responses) response.destroy();
      return outcomes;
    },
  },
  {
    name: "args of 15 million control characters",
    run: ({ workspace, scale }) =>
      runConcurrently(1, () => workspace.run("", { args: Array(15).fill("\u0001".repeat(scale(1_000_000))) })),
  },
  {
    name: "uniqueItems on 15,000 objects",
    run: (tenant) =>
      runWithTool(
        tenant,
        { type: "array", uniqueItems: true },
        `Array.from({ length: ${tenant.scale(15_000)} }, (_, id) => ({ id }))`,
      ),
  },
  {
    name: "a pattern that backtracks",
    run: (tenant) => runWithTool(tenant, { type: "string", pattern: "^(a+)+$" }, '"a".repeat(60) + "!"'),
  },
  {
    name: "requests without a token, with the log on a full disk",
    run: ({ url }) => runConcurrently(50, () => callOverHttp({ url, token: "" }, "{}")),
  },
  {
    name: "one run in each of 200 Threads",
    async run(tenant) {
      const outcomes: string[] = [];
      for (let index = 0; index < tenant.scale(200); index++)
        outcomes.push(await getOutcome(runInNewSession(tenant, "")));
      return outcomes;
    },
  },
  {
    name: "twelve runs of 250 MiB",
    run({ workspace, scale }) {
      const script = `globalThis.data = new Uint8Array(${scale(250 * MIB)}).fill(1); ${createSleepScript(scale(2000))}`;
      return runConcurrently(12, () => workspace.run(script));
    },
  },
  {
    name: "300 MiB of live data among garbage",
    run({ workspace, scale }) {
      const script = `const live = Array.from({ length: ${scale(300)} }, () => Array(131_072).fill(0.5));
        for (let i = 0; i < ${scale(3000)}; i++) live[i % live.length] = Array(131_072).fill(i + 0.5);`;
      return runConcurrently(1, () => workspace.run(script));
    },
  },
  {
    name: "sixty spinning Web Workers",
    run({ workspace, scale }) {
      const script = `for (let i = 0; i < ${scale(60)}; i++) new Worker("data:text/javascript,for(;;);", { type: "module" });
        ${createSleepScript(60_000)}`;
      return runConcurrently(1, () => workspace.run(script, { timeoutMs: scale(5000) }));
    },
  },
  {
    name: "filling the disk, then deleting",
    async run({ smallDisk }) {
      if (!smallDisk) return ["skipped: no tmpfs was mounted"];
      const fillScript = `const chunk = new Uint8Array(65_536);
        export default () => { for (;;) Deno.writeFileSync("fill", chunk, { append: true }); };`;
      return [
        await getOutcome(smallDisk.call(fillScript)),
        await getOutcome(smallDisk.call('export default () => Deno.removeSync("fill");')),
      ];
    },
  },
  {
    name: "eight values of maxMemoryMb",
    run: ({ workspace }) =>
      runConcurrently(8, async (index) => {
        for (let count = 0; count < 5; count++) await workspace.run("", { maxMemoryMb: 128 + 64 * index });
      }),
  },
  {
    name: "500 sleeping runs",
    run: ({ workspace, scale }) => runConcurrently(scale(500), () => workspace.run(createSleepScript(100))),
  },
];
