import { describe, expect, test } from "vitest";
import { EVERYDAY_FILES, EVERYDAY_TASKS } from "../../bench/agents/everyday-tasks.ts";
import { createTestWorkspace } from "../support/client.ts";
import { warmUp } from "../support/warm.ts";

describe("a typical Agent script reuses its process", () => {
  test.each(Object.entries(EVERYDAY_TASKS))("%s", async (_, { script, ...output }) => {
    const { pedelec, workspace } = await createTestWorkspace(EVERYDAY_FILES, { maxConcurrentRuns: 1 });
    const pid = await warmUp(workspace);
    const { started, retired } = (await pedelec.stats()).workers;

    expect(await workspace.run(script)).toMatchObject(output);
    expect(await workspace.run(script)).toMatchObject(output);

    const pidAfter = await warmUp(workspace);
    const after = (await pedelec.stats()).workers;
    expect({ pid: pidAfter, started: after.started, retired: after.retired }).toEqual({ pid, started, retired });
  });
});
