import { PedelecError, type PedelecWorkspace, type RunResult } from "pedelec-runtime";

/** Shows what a run can do, and what it cannot. */
export async function runTour(workspace: PedelecWorkspace): Promise<void> {
  await printRun("TypeScript that imports a Workspace file and writes a report", () =>
    workspace.run(`
      import { readRides } from "./lib/rides.ts";
      const km: Record<string, number> = {};
      for (const ride of await readRides()) km[ride.station] = (km[ride.station] ?? 0) + ride.km;
      await Deno.writeTextFile("report.json", JSON.stringify(km));
      console.table(km);`),
  );
  console.log("The host reads it back:", await workspace.readFile("report.json", "json"));

  const longRides = await workspace.call(
    `import { readRides } from "./lib/rides.ts";
    export default async ({ minutes }) => (await readRides()).filter((ride) => ride.minutes > minutes);`,
    { minutes: 20 },
  );
  console.log("\n# call() passes JSON in and out\n", longRides);

  await printRun("One run sets a global", () => workspace.run(`globalThis.user = "ada"; console.log(user);`));
  await printRun("The next starts fresh", () => workspace.run("console.log(typeof user);"));
  await printRun("The Workspace's parent directory is inaccessible", () =>
    workspace.run(`await Deno.stat("..").catch((error) => console.log(error.name));`),
  );
  await printRun("A script that never ends is stopped", () => workspace.run("for (;;);", { timeoutMs: 200 }));
}

async function printRun(title: string, run: () => Promise<RunResult>): Promise<void> {
  console.log(`\n# ${title}`);
  try {
    const { stdout, stderr, exitCode, durationMs } = await run();
    console.log(`${stdout}${stderr}(exit ${exitCode}, ${durationMs.toFixed(1)} ms)`);
  } catch (error) {
    if (!(error instanceof PedelecError) || error.code !== "DENO_EXECUTION_TIMEOUT") throw error;
    console.log(`${error.code}: ${error.message}`);
  }
}
