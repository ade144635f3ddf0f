import { beforeEach, describe, expect, test } from "vitest";
import type { PedelecWorkspace } from "../../src/index.ts";
import { createTestWorkspace } from "../support/client.ts";
import { warmUp } from "../support/warm.ts";
import { createBarrierScripts } from "./rendezvous.ts";

const options = { timeoutMs: 20_000 };

test("twelve scripts that each wait overlap by default", async () => {
  const { workspace } = await createTestWorkspace();
  const results = await Promise.all(createBarrierScripts(12).map((script) => workspace.run(script, options)));
  expect(results.map(({ exitCode }) => exitCode)).toEqual(Array(12).fill(0));
});

describe.each(["new", "warm"])("a run on a %s worker ends when its event loop drains", (state) => {
  let workspace: PedelecWorkspace;
  beforeEach(async () => {
    ({ workspace } = await createTestWorkspace());
    if (state === "warm") await warmUp(workspace);
  });

  test("a promise that nobody awaits does not keep it alive", async () => {
    expect(await workspace.run("new Promise(() => {});", options)).toMatchObject({ exitCode: 0, stderr: "" });
  });

  test("a timer that nobody awaits does", async () => {
    const result = await workspace.run(`setTimeout(() => Deno.writeTextFile("late", "written"), 100);`, options);
    expect(result.exitCode).toBe(0);
    expect(await workspace.readFile("late", "text")).toBe("written");
  });

  test("a top-level await that can never settle is an error", async () => {
    expect(await workspace.run("await new Promise(() => {});", options)).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("Top-level await promise never resolved"),
    });
  });
});
