import type { Random } from "../../test/support/random.ts";
import { postRun } from "../implementations/service.ts";
import { FEATURE_SCENARIOS } from "./feature-scenarios.ts";
import { createSubmit, PRINT, type Scenario } from "./scenario.ts";
import type { Tenant } from "./tenants.ts";

const SLEEP = "await new Promise((resolve) => setTimeout(resolve, 1e6));";

const NORMAL_SCENARIOS: Scenario[] = [
  { name: "run", weight: 600, submit: createSubmit(PRINT) },
  { name: "async", weight: 50, submit: createSubmit(`await Deno.stat("name"); ${PRINT}`) },
  {
    name: "global",
    weight: 20,
    submit: createSubmit(
      `if (!("leaked" in globalThis)) ${PRINT} Object.assign(globalThis, { leaked: expectedLine });`,
    ),
  },
  {
    name: "call",
    weight: 150,
    async submit({ workspace }, prelude, runIndex) {
      const script = `${prelude} export default (input: { n: number }) => (input.n === ${runIndex} ? expectedLine : input);`;
      return { exitCode: 0, stdout: `${await workspace.call(script, { n: runIndex })}\n` };
    },
  },
  {
    name: "module",
    weight: 50,
    submit: ({ workspace, counterModule }, prelude) =>
      workspace.run(`import { count } from "counter"; ${prelude} if (count() === 1) ${PRINT}`, {
        runtimeModules: [counterModule],
      }),
  },
  { name: "http", weight: 20, submit: ({ address, path }, prelude) => postRun(address, path, `${prelude} ${PRINT}`) },
  {
    name: "agent",
    weight: 10,
    submit: ({ agent }, prelude, runIndex) =>
      agent.run({
        script: `import { callTool } from "pedelec:tools"; ${prelude}
          if ((await callTool("next", { n: ${runIndex} })) === ${runIndex + 1}) ${PRINT}`,
      }),
  },
  { name: "throw", weight: 25, submit: createSubmit(`${PRINT} throw new Error(expectedLine);`), expectedOutcomes: [1] },
  { name: "exit", weight: 14, submit: createSubmit(`${PRINT} Deno.exit(3);`), expectedOutcomes: [3] },
  ...FEATURE_SCENARIOS,
];

/** These can terminate a worker. Their weights are low, so that a million runs finish in minutes. */
const DISRUPTIVE_SCENARIOS: Scenario[] = [
  { name: "dedicated", weight: 1, submit: createSubmit(PRINT, { dedicated: true }) },
  {
    name: "timeout",
    weight: 1,
    submit: createSubmit(`${PRINT} ${SLEEP}`, { timeoutMs: 50 }),
    expectedOutcomes: ["DENO_EXECUTION_TIMEOUT"],
  },
  {
    name: "CPU limit",
    weight: 1,
    submit: createSubmit(`${PRINT} for (;;);`, { cpuTimeoutMs: 20 }),
    expectedOutcomes: ["DENO_EXECUTION_CPU_LIMIT"],
  },
  {
    name: "cancel running",
    weight: 1,
    submit({ workspace }, prelude) {
      const controller = new AbortController();
      return workspace.run(`${prelude} ${PRINT} ${SLEEP}`, {
        signal: controller.signal,
        onStdout: () => controller.abort(),
      });
    },
    expectedOutcomes: ["DENO_EXECUTION_CANCELLED"],
  },
  {
    // When the signal aborts, the run may be queued, pipelined, running or finished.
    name: "cancel soon",
    weight: 2,
    submit: ({ workspace }, prelude, runIndex) =>
      workspace.run(`${prelude} ${PRINT}`, { signal: AbortSignal.timeout(1 + (runIndex % 20)) }),
    expectedOutcomes: [0, "DENO_EXECUTION_CANCELLED"],
  },
];

const expandByWeight = (scenarios: Scenario[]): Scenario[] =>
  scenarios.flatMap((scenario) => Array<Scenario>(scenario.weight).fill(scenario));
const WEIGHTED_NORMAL_SCENARIOS = expandByWeight(NORMAL_SCENARIOS);
const WEIGHTED_SCENARIOS = expandByWeight([...NORMAL_SCENARIOS, ...DISRUPTIVE_SCENARIOS]);

/** The number of consecutive run indices for which one of the other tenants is the busy tenant. */
const BURST_LENGTH = 400;

/** `tenants[0]` gets half of the runs and no disruptive scenario, so that its workers live long enough to show a leak. */
export function selectScenario(runIndex: number, random: Random, tenants: Tenant[]): [Scenario, Tenant] {
  // Every tenant first gets every normal scenario, so that the workers which those start are not mistaken for a leak.
  const initialScenario = NORMAL_SCENARIOS[Math.floor(runIndex / tenants.length)];
  if (initialScenario) return [initialScenario, tenants[runIndex % tenants.length] as Tenant];
  // A short soak would otherwise miss some of these.
  const initialDisruption = DISRUPTIVE_SCENARIOS[runIndex - NORMAL_SCENARIOS.length * tenants.length];
  if (initialDisruption) return [initialDisruption, tenants[1] as Tenant];
  if (random.below(2) === 0) return [random.pick(WEIGHTED_NORMAL_SCENARIOS), tenants[0] as Tenant];
  const otherTenants = tenants.slice(1);
  const busyTenant = otherTenants[Math.floor(runIndex / BURST_LENGTH) % otherTenants.length] as Tenant;
  return [random.pick(WEIGHTED_SCENARIOS), random.below(20) === 0 ? random.pick(otherTenants) : busyTenant];
}
