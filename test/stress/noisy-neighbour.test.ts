import { expect, test } from "vitest";
import { runScenarios } from "../../bench/noisy-neighbour/benchmark.ts";
import { SCENARIOS } from "../../bench/noisy-neighbour/scenarios.ts";

test.runIf(process.platform === "linux")(
  "no scenario of a noisy tenant stops the service, or fails another tenant's call",
  { timeout: 300_000 },
  async () => {
    const results = await Array.fromAsync(runScenarios({ scale: 0.05 }));
    expect(results).toMatchObject(SCENARIOS.map(({ name }) => ({ name, isServiceAlive: true, failures: [] })));
    const outcomes = Object.fromEntries(results.map(({ name, outcomes }) => [name, [...new Set(outcomes)]]));
    expect(outcomes).toMatchObject({
      "a value of ten million objects": ["ok"],
      "an option of ten million objects": ["MESSAGE_TOO_LARGE"],
      "twenty 60 MiB inputs over HTTP": ["ok"],
      "twenty 60 MiB inputs over the WebSocket": ["ok"],
      "uniqueItems on 15,000 objects": ["ok"],
      "a pattern that backtracks": ["TOOL_ARGS_INVALID"],
      "requests without a token, with the log on a full disk": ["UNAUTHORIZED"],
    });
  },
);
