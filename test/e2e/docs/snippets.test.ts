import { mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished, test, vi } from "vitest";
import manifest from "../../../package.json" with { type: "json" };
import { stubPreset } from "../../integration/provider/test-agent.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory, type Files } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { reservePort } from "../../support/ports.ts";
import { describeWith } from "../../support/programs.ts";
import { parseResults } from "../cli/command.ts";
import { getBinPath, Page, readCodeBlocks } from "./page.ts";

// A page is many commands in turn.
vi.setConfig({ testTimeout: 180_000 });

const GREET = readFileSync("examples/modules/greet.ts", "utf8");
const ARGS = "console.log(Deno.args.join())";
const OPEN_WORKSPACE = readCodeBlocks("docs/api.md")[0].text;

/** A page, in a project that links to this checkout. `test/e2e/package` follows the README, in a real installation. */
function openPage(name: string, files: Files = {}): Page {
  const directory = createTempDirectory({ "package.json": `{ "type": "module" }`, ...files });
  const packages = ["@types/node", "@modelcontextprotocol", "@opentelemetry", "papaparse", "vite", "zod"].map(
    (name) => [name, `node_modules/${name}`],
  );
  const bins = Object.entries(manifest.bin).map(([name, path]) => [`.bin/${name}`, path]);
  for (const [name, target] of [["pedelec-runtime", "."], ...packages, ...bins]) {
    const link = join(directory, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(resolve(target), link);
  }
  return new Page(`docs/${name}.md`, directory);
}

test("each page with snippets for users is executed here", () => {
  const forDevelopers = ["architecture.md", "performance.md", "testing.md"];
  // The commands of deployment.md need a Docker engine.
  const excludedPages = [...forDevelopers, "deployment.md"];
  const pages = readdirSync("docs").filter((name) => name.endsWith(".md") && !excludedPages.includes(name));
  expect(pages.filter((name) => readCodeBlocks(`docs/${name}`).length > 0)).toEqual(
    [
      "agents",
      "api",
      "cli",
      "cluster",
      "modules",
      "monitoring",
      "network",
      "run-inputs",
      "runs",
      "security",
      "service",
      "tools",
    ].map((name) => `${name}.md`),
  );
});

test("api.md", async () => {
  const page = openPage("api");
  const stdout = await page.runProgram(Array.from({ length: 4 }, () => page.takeBlock("ts")).join(""));
  expect(stdout).toContain("started");
});

test("security.md", async () => {
  const page = openPage("security");
  const address = `127.0.0.1:${await reservePort()}`;
  page.replacements.set("example.com:443", address);
  const { workspace } = await createTestWorkspace();
  const { stderr } = await workspace.run(`await fetch("http://${address}");`);
  expect(stderr).toContain(page.takeBlock("text").trim());
});

test("run-inputs.md", async () => {
  const page = openPage("run-inputs");
  expect(await page.runProgram(page.takeBlock("ts"))).toContain("note.txt");
});

test("runs.md", async () => {
  const page = openPage("runs");
  expect(await page.runProgram(page.takeBlock("ts"))).toContain("completed 42");
});

test("network.md", async () => {
  const page = openPage("network");
  const { host, origin } = await startLoopbackServer(({ headers }, response) =>
    response.writeHead(headers.authorization === "Bearer sk-0123456789" ? 200 : 401).end(),
  );
  page.replacements.set("https://api.example.com", origin).set("api.example.com", host);
  expect(await page.runProgram(OPEN_WORKSPACE + page.takeBlock("ts"))).toContain("200 Bearer");
});

test("modules.md", async () => {
  const page = openPage("modules", {
    "greet.ts": GREET,
    "index.html": `<script type="module" src="main.ts"></script>`,
  });
  expect(await page.runProgram(OPEN_WORKSPACE + page.takeBlock("ts"))).toContain("Hello");

  page.saveFile("vite.config.ts", page.takeBlock("ts"));
  await page.typeCheck("vite.config.ts");
  await page.runShell(`${getBinPath("vite")} build --target esnext`);
  expect(await page.runShell("cat dist/assets/*.js")).toContain("function greet(name: string)");
});

test("cli.md", async () => {
  const page = openPage("cli", { "report.ts": ARGS, "data/north/reports/monthly.ts": ARGS });
  page.replacements.set("npm install yaml", `ln -s ${resolve("node_modules/yaml")} node_modules`);
  expect(await page.runShell()).toContain("--month,2025-01");

  const batch = page.takeBlock("sh");
  page.saveFile("jobs.jsonl", page.takeBlock("jsonl"));
  expect(parseResults(await page.runShell(`${batch}cat results.jsonl`))).toMatchObject({
    a: { result: { stdout: "42\n" } },
    b: { result: { stdout: "2025-01\n" } },
    c: { result: { value: 2 } },
  });
  expect(await page.runShell(`${page.takeBlock("sh")}wc -l < results.jsonl`)).toMatch(/^ *3$/);

  expect(await page.runShell()).toMatch(/^\w{64}\npdl2\.\S+\npdl2\.\S+$/);

  const config = page.takeBlock("json");
  page.saveFile("pedelec.json", config);
  expect(readFileSync(join(page.directory, JSON.parse(config).$schema), "utf8")).toContain("workspaceRoot");
  const context = await page.runShell(`pedelec thread context "$(pedelec thread create --config pedelec.json)"`);
  expect(context).toMatch(/Orders are in orders\.csv.*Parses CSV/s);
});

test("agents.md", async () => {
  stubPreset("claude");
  const page = openPage("agents", { "orders/scripts/task.ts": ARGS, "greet.ts": GREET });
  const example = page.takeBlock("ts");
  await page.runProgram(example);

  // The same Session with a module, held open for the commands.
  const greeter = `{ name: "greeter", entry: "./greet.ts", description: "Greets.", usage: "greet(name)" }`;
  const held = example
    .replace("tools: [price]", `$&, runtimeModules: [${greeter}]`)
    .replace("await pedelec.close();", "console.log(session.sessionId); setInterval(() => {}, 1000);");
  page.saveFile("held.ts", held);
  page.env.thread = (await page.start(/^thread_/, "node held.ts")).readyLine;
  expect(await page.runShell()).toMatch(/^--month,01\n.*function greet\(name: string\)/s);

  const script = page.takeBlock("ts");
  page.saveFile("orders/tool.ts", script);
  await page.runShell(`pedelec-ts-runtime --thread-id "$thread" run tool.ts`, script);

  page.replacements.set("/srv/orders", join(page.directory, "orders"));
  const client = new Client({ name: "reader", version: "1" });
  onTestFinished(() => client.close());
  await client.connect(
    new StdioClientTransport({ ...JSON.parse(page.takeBlock("json")).mcpServers.pedelec, env: page.env }),
  );
  const answer = await client.callTool({ name: "run", arguments: { path: "scripts/task.ts", args: ["over", "MCP"] } });
  expect(JSON.stringify(answer.content)).toContain("over,MCP");
});

test("tools.md", async () => {
  const page = openPage("tools");
  // The reference server stores its graph in its own package unless it is told otherwise.
  const server = `MEMORY_FILE_PATH="${page.directory}/memory.jsonl" exec "${getBinPath("mcp-server-memory")}"`;
  page.saveFile("node_modules/.bin/mcp-server-memory", `#!/bin/sh\n${server}\n`);
  await page.runShell("chmod +x node_modules/.bin/mcp-server-memory");
  await page.runProgram(page.takeBlock("ts") + page.takeBlock("ts"));

  page.saveFile("pedelec.json", page.takeBlock("json"));
  page.saveFile("list.ts", 'import { tools } from "pedelec:tools"; console.log(Object.keys(tools).join());');
  expect(await page.runShell("pedelec run list.ts --config pedelec.json")).toContain("read_graph");
});

describeWith("curl", "service.md", () => {
  test("from start to end", async () => {
    const page = openPage("service", { "port.json": `{ "port": 0 }` });
    page.env.PEDELEC_CONFIG = "port.json";
    const serve = async () => {
      const { readyLine, stop } = await page.start(/^http:/);
      page.replacements.set("http://127.0.0.1:7335", readyLine);
      return { url: readyLine, stop };
    };
    const first = await serve();
    page.env.PEDELEC_TOKEN = await page.runShell(`${page.takeBlock("sh")}printenv PEDELEC_TOKEN`);
    const client = page.takeBlock("ts");
    await page.runProgram(client);
    await first.stop();

    const second = await serve();
    const connect = client.replace(first.url, second.url).replace(/^console\.log.*/ms, "");
    expect(await page.runProgram(`${connect}${page.takeBlock("ts")}console.log(token);`)).toMatch(/^pdl2\./);
    await page.runShell();
    expect(await page.runShell()).toMatch(/^pedelec_runs_completed_total\{kind="direct"\} 1$/m);
  });
});

test("monitoring.md", async () => {
  const page = openPage("monitoring");
  page.saveFile("tracing.ts", page.takeBlock("ts"));
  await page.typeCheck("tracing.ts");
  expect(await page.runShell()).toMatch(/^42\n.*name: 'pedelec\.run'/s);
});

describeWith("redis-server", "cluster.md", () => {
  test("from start to end", async () => {
    const page = openPage("cluster");
    page.replacements.set("6379", String(await reservePort())).set("/srv", page.directory);
    await page.start(/Ready to accept connections/);
    await page.start(/./);
    expect(await page.runProgram()).toBe("3");
  });
});
