import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

export default defineConfig({
  resolve: {
    // The package's `imports` entry leads to `dist`, where `PedelecError` is another class than the one under test.
    alias: {
      "#socket": fileURLToPath(new URL("src/sdk/remote/node-socket.ts", import.meta.url)),
      "#embedded": fileURLToPath(new URL("src/service/embedded/service.ts", import.meta.url)),
    },
  },
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 180_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 60_000, interval: 10 } },
    maxWorkers: 2,
    unstubEnvs: true,
  },
});
