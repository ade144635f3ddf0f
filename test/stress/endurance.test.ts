import { execa } from "execa";
import { expect, test, vi } from "vitest";

vi.setConfig({ testTimeout: 180_000 });

test("a short soak through the service loses and repeats no run, and its resource usage is bounded", async () => {
  const soak = await execa(process.execPath, ["--expose-gc", "bench/soak.ts", "3000"], {
    cwd: new URL("../..", import.meta.url),
    all: true,
    reject: false,
  });
  expect(soak.exitCode, soak.all).toBe(0);
  expect(soak.stdout).toContain("3000 runs had the expected outcome");
});
