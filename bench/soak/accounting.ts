import assert from "node:assert/strict";
import { readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import type { PedelecError, Stats } from "pedelec-runtime";
import type { FaultInjector } from "./fault-injector.ts";
import { createPrelude, type Scenario } from "./scenario.ts";
import type { Tenant } from "./tenants.ts";

/** Submits runs, and reconciles their results with the scripts' logs and the service's statistics. */
export class RunAccounting {
  readonly scenarioCounts: Record<string, number> = {};
  /** Keyed by exit code or error code. */
  readonly outcomeCounts: Record<string, number> = {};
  readonly #faultInjector: FaultInjector;
  /** Indexed by run: 1 once its line has been read from a log. */
  readonly #isLogged: Uint8Array;
  readonly #lostRuns = new Set<number>();
  /** The runs that have printed since the logs were last read. */
  readonly #printedRuns: number[] = [];

  constructor(runCount: number, faultInjector: FaultInjector) {
    this.#isLogged = new Uint8Array(runCount);
    this.#faultInjector = faultInjector;
  }

  async runAndVerify(
    runIndex: number,
    { name, submit, expectedOutcomes = [0] }: Scenario,
    tenant: Tenant,
  ): Promise<void> {
    const prelude = createPrelude(`${runIndex}`);
    const { outcome, stdout, diagnostic } = await submit(tenant, prelude, runIndex).then(
      ({ exitCode, stdout, stderr }) => ({ outcome: exitCode, stdout, diagnostic: stderr }),
      ({ code, details, message }: PedelecError) => ({
        outcome: code,
        stdout: `${details?.stdout ?? ""}`,
        diagnostic: message,
      }),
    );
    const expectedStdout = `${tenant.name} ${runIndex}\n`;
    const isStdoutCorrect = typeof outcome === "number" ? stdout === expectedStdout : expectedStdout.startsWith(stdout);
    if (!isStdoutCorrect || !(outcome === "RUN_LOST" || expectedOutcomes.includes(outcome))) {
      assert.fail(
        `Run ${runIndex} (${name}) had the outcome ${outcome} with stdout ${JSON.stringify(stdout)}. ${diagnostic}`,
      );
    }
    if (outcome === "RUN_LOST") this.#lostRuns.add(runIndex);
    if (stdout) this.#printedRuns.push(runIndex);
    this.scenarioCounts[name] = (this.scenarioCounts[name] ?? 0) + 1;
    this.outcomeCounts[outcome] = (this.outcomeCounts[outcome] ?? 0) + 1;
  }

  /** Verifies and truncates the logs. No run may be in flight. */
  verifyLogs(tenants: Tenant[]): void {
    for (const { path } of tenants) {
      const logPath = join(path, "log");
      for (const line of readFileSync(logPath, "utf8").split("\n").slice(0, -1)) {
        const [runIndex, ...pids] = line.split(" ").map(Number) as [number, number, number];
        assert(!this.#isLogged[runIndex], `Run ${runIndex} executed twice`);
        this.#isLogged[runIndex] = 1;
        assert(
          !this.#lostRuns.has(runIndex) || pids.some((pid) => this.#faultInjector.wasKilled(pid)),
          `Run ${runIndex} was lost, but neither its worker nor its fork server was killed`,
        );
      }
      truncateSync(logPath);
    }
    for (const runIndex of this.#printedRuns.splice(0))
      assert(this.#isLogged[runIndex], `Run ${runIndex} printed, but did not append to its log`);
  }

  assertStatsMatch({ submitted, queued, running, failedByCode, byKind }: Stats): void {
    const errorCounts = Object.entries(this.outcomeCounts).filter(([outcome]) => Number.isNaN(Number(outcome)));
    assert.deepEqual(
      { submitted, queued, running, failedByCode, agent: byKind.agent.submitted },
      {
        submitted: this.#isLogged.length,
        queued: 0,
        running: 0,
        failedByCode: Object.fromEntries(errorCounts),
        agent: (this.scenarioCounts.agent ?? 0) + (this.scenarioCounts.MCP ?? 0),
      },
    );
    assert(this.#lostRuns.size <= this.#faultInjector.maxLostRuns, "Each killed process may lose at most one run");
  }
}
