// An application that uses each part of the package which is loaded on demand. It prints what it got, as JSON.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { defineTool, Pedelec, PedelecError, type PedelecOptions, type RunOptions } from "pedelec-runtime";
import { greeter } from "./greeter.js";

const [url, redis] = process.argv.slice(2);
const report: Record<string, unknown> = {};
const options: RunOptions = { runtimeModules: [greeter] };

const transports: Record<string, PedelecOptions> = { embedded: {}, served: { url }, cluster: { redis } };
for (const [name, transport] of Object.entries(transports)) {
  const client = new Pedelec(transport);
  const workspace = await client.openWorkspace(process.cwd());
  report[name] = await workspace.call(`export { greet as default } from "greeter"`, name, options);
  await client.close();
}

const pedelec = new Pedelec();
const workspace = await pedelec.openWorkspace(".");
await workspace.run(`import "node:fs"; import { greet } from "greeter"; greet(Deno.cwd())`, {
  ...options,
  check: true,
});
report.check = await workspace
  .run(`import { greet } from "greeter"; greet(1)`, { ...options, check: true })
  .catch((error: unknown) => error instanceof PedelecError && error.code);

const answer = defineTool({ name: "answer", description: "Answers.", argsSchema: {}, handler: () => 42 });
const { sessionId } = await workspace.createSession({ skills: { tools: [answer], runtimeModules: [greeter] } });
const commands = { "pedelec-ts-runtime": ["types", "greeter"], "pedelec-deno": ["tool", "answer"] };
for (const [bin, command] of Object.entries(commands)) {
  report[bin] = (await promisify(execFile)(bin, ["--thread-id", sessionId, ...command])).stdout;
}
await pedelec.close();
console.log(JSON.stringify(report));
