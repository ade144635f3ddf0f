import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { MIB } from "../../../src/core/limits.ts";
import { createClient, startTenantServer } from "./requests.ts";

/** Each line creates and filters a union of 90,000 strings. */
const HUGE_TYPES = `type D = 0|1|2|3|4|5|6|7|8|9;\n${Array.from(
  { length: 2000 },
  (_, index) => `type T${index} = Exclude<\`${index}\${D}\${D}\${D}\${D}\${Exclude<D, 0>}\`, "">;`,
).join("\n")}`;

/** With 1 GiB, a Workspace gets one checker of 384 MiB. */
async function startSmallServer() {
  const memory = vi.spyOn(process, "constrainedMemory").mockReturnValue(1024 * MIB);
  onTestFinished(() => memory.mockRestore());
  const server = await startTenantServer();
  const client = createClient(server);
  return { ...server, client, a: await client.openWorkspace("a"), b: await client.openWorkspace("b") };
}

test("checks are queued and counted like runs, and one that exhausts its memory fails alone", {
  timeout: 180_000,
}, async () => {
  const { url, root, client, a, b } = await startSmallServer();
  const scoped = createClient({ url, token: await client.createToken({ workspace: "a" }) });
  const controller = new AbortController();
  const huge = a.run(HUGE_TYPES, { check: true, timeoutMs: 170_000 }).catch((error) => error);
  const waiting = a.run("", { check: true, signal: controller.signal }).catch((error) => error);
  await expect(a.run("", { check: true, queueTimeoutMs: 20 })).rejects.toMatchObject({ code: "QUEUE_TIMEOUT" });
  const counts = { submitted: 3, queued: 1, running: 1, completed: 0, failed: 1 };
  const stats = await client.stats({ byWorkspace: true });
  expect(stats).toMatchObject({ ...counts, byKind: { direct: counts }, byWorkspace: { [join(root, "a")]: counts } });
  expect(stats.oldestQueuedMs).toBeGreaterThan(0);
  expect(await scoped.stats()).toMatchObject(counts);
  controller.abort();
  expect(await waiting).toMatchObject({ code: "DENO_EXECUTION_CANCELLED" });

  expect(await b.run("console.log(1)", { check: true })).toMatchObject({ stdout: "1\n" });
  expect(await huge).toMatchObject({ code: "TYPE_CHECK_FAILED", message: expect.stringContaining("out of memory") });
  expect(await a.run("console.log(2)", { check: true })).toMatchObject({ stdout: "2\n" });
});

test("a validation that does not finish fails its own call, while another Workspace's succeeds", async () => {
  const { service, root } = await startSmallServer();
  const createThread = async (name: string) => {
    const tools = [{ name: "t", description: "d", argsSchema: { pattern: "^(a+)+$" } }];
    const { threadId } = await service.createThread({ workspace: join(root, name), tools });
    await service.attachThread(threadId, { tools: ["t"], onEvent() {}, callTool: async (_, args) => args });
    return threadId;
  };
  const [noisy, quiet] = [await createThread("a"), await createThread("b")];
  const backtracking = service.callTool(noisy, "t", `"${"a".repeat(60)}!"`).catch((error) => error);
  expect(await service.callTool(quiet, "t", '"aa"')).toBe('"aa"');
  expect(await backtracking).toMatchObject({ code: "TOOL_ARGS_INVALID", message: expect.stringContaining("5000 ms") });
  expect(await service.callTool(noisy, "t", '"aa"')).toBe('"aa"');
  await expect(service.callTool(noisy, "t", '"a","id":1')).rejects.toThrow("must be JSON");
});
