import { describe, expect, test } from "vitest";
import type { Capacity } from "../../../src/core/executor.ts";
import type { Job, RunHooks } from "../../../src/core/run.ts";
import { deferTimeouts } from "../../support/deadlines.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createPoolFixture } from "./fixture.ts";

const COUNTER_SCRIPT = `
  const instanceId = crypto.randomUUID();
  let activeCount = 0;
  export default async (action) => {
    globalThis.callCount = (globalThis.callCount ?? 0) + 1;
    const overlaps = ++activeCount > 1;
    if (action === "sleep") await new Promise((resolve) => setTimeout(resolve, 5));
    if (action === "hang") await new Promise(() => { console.log("hanging"); setInterval(() => {}, 1000); });
    if (action === "throw") throw new Error("failed");
    if (action === "exit") Deno.exit(0);
    activeCount--;
    return { instanceId, callCount, overlaps };
  };`;

describe.each(["on", "off"] as const)("reuse with checkpoints %s", (checkpoint) => {
  function createReuseFixture(capacity: Capacity = {}) {
    const fixture = createPoolFixture({ checkpoint }, capacity);
    const call = async (action = "", fields: Partial<Job> = {}, hooks: RunHooks = {}) => {
      const job = { script: COUNTER_SCRIPT, input: JSON.stringify(action), reuse: true, ...fields };
      return JSON.parse((await fixture.run(job, hooks)).value as string);
    };
    return { ...fixture, call };
  }

  test("sequential calls get the same instance", async () => {
    const { call } = createReuseFixture();
    const { instanceId } = await call();
    // More calls than precede the build of any checkpoint.
    for (let callCount = 2; callCount <= 50; callCount++) expect(await call()).toMatchObject({ instanceId, callCount });
  });

  test("an instance shares no state with a fresh run", async () => {
    const { call } = createReuseFixture({ maxConcurrentRuns: 1 });
    for (let callCount = 1; callCount <= 4; callCount++) {
      const [fresh, reused] = await Promise.all([call("", { reuse: undefined }), call()]);
      expect([fresh.callCount, reused.callCount]).toEqual([1, callCount]);
    }
  });

  test("a different script, module, option, Workspace or scope gets another instance", async () => {
    const { call } = createReuseFixture();
    const { instanceId } = await call();
    const variants: Partial<Job>[] = [
      { script: `${COUNTER_SCRIPT}\n` },
      { modules: [{ name: "a", hash: "a".repeat(64), code: "" }] },
      { args: ["a"] },
      { readOnly: true },
      { workspace: createTempDirectory() },
      { threadId: "t" },
    ];
    for (const fields of variants) expect(await call("", fields)).toMatchObject({ callCount: 1 });
    expect(await call()).toMatchObject({ instanceId, callCount: 2 });
  });

  test("calls on one instance do not overlap", async () => {
    const { call } = createReuseFixture({ maxConcurrentRuns: 2 });
    const results = await Promise.all(Array.from({ length: 30 }, () => call("sleep")));
    expect(results.filter(({ overlaps }) => overlaps)).toEqual([]);
    expect(Math.max(...results.map(({ callCount }) => callCount))).toBeGreaterThan(1);
  });

  test.each(["DENO_EXECUTION_CANCELLED", "DENO_EXECUTION_TIMEOUT"])("%s discards the instance", async (code) => {
    const { call } = createReuseFixture({ maxConcurrentRuns: 1 });
    const fields = { timeoutMs: 300 };
    const controller = new AbortController();
    let isTimeoutDue = false;
    deferTimeouts(fields.timeoutMs, () => isTimeoutDue);
    const onOutput = () => {
      if (code === "DENO_EXECUTION_TIMEOUT") isTimeoutDue = true;
      else controller.abort();
    };
    await call("", fields);
    const stopped = call("hang", fields, { signal: controller.signal, onOutput });
    const pipelined = call("", fields);
    await expect(stopped).rejects.toMatchObject({ code });
    isTimeoutDue = false;
    expect(await pipelined).toMatchObject({ callCount: 1, overlaps: false });
  });

  test.each(["throw", "exit"])("a call that ends with %s discards the instance", async (action) => {
    const { call } = createReuseFixture();
    await call();
    await expect(call(action)).rejects.toMatchObject({ code: "SCRIPT_FAILED" });
    expect([await call(), await call()]).toMatchObject([{ callCount: 1 }, { callCount: 2 }]);
  });
});
