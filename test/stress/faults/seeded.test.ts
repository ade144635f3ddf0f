import { execa } from "execa";
import { expect, test, vi } from "vitest";

vi.setConfig({ testTimeout: 180_000 });

test("runs have the expected outcome while workers are killed and scripts exceed their limits", async () => {
  const { stdout } = await execa(process.execPath, ["--expose-gc", "bench/faults.ts", "800"], {
    env: { PEDELEC_CHECKPOINT: "verify" },
  });
  expect(stdout).toContain("800 runs had the expected outcome");
  expect(stdout).toMatch(/kills: [1-9]/);
  expect(stdout).toContain("DENO_EXECUTION_TIMEOUT");
  expect(stdout).toContain("DENO_EXECUTION_MEMORY_LIMIT");
});
