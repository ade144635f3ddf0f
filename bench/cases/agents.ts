import { EVERYDAY_FILES, EVERYDAY_TASKS } from "../agents/everyday-tasks.ts";
import { AGENT_TASKS, createAgentTaskFiles, runtimeModules } from "../agents/tasks.ts";
import { type CustomCase, measureCase } from "../harness/measure.ts";
import type { BenchmarkCase, Task } from "../harness/types.ts";
import { createCachingDenoRun } from "../implementations/deno-run.ts";
import { createEmbedded, embedded } from "../implementations/embedded.ts";
import { createTempDirectory, type Files } from "../support/temp-directory.ts";

// exceljs reads the umask as it loads, which needs `--allow-sys`. The Sandbox returns a constant.
const baseline = createCachingDenoRun("--import-map=imports.json", "--allow-sys");

/** The agent tasks, round-robin. The expected output of each is that of a `deno run`. */
export const agents: CustomCase = {
  name: "agents",
  async measure() {
    const files = await createAgentTaskFiles();
    const tasks = await recordExpectedOutputs(files);
    return measureCase({
      name: "agents",
      files,
      createTask: cycleTasks(tasks),
      inFlight: 64,
      // Four packages' checkpoints are built in the background, beside the load.
      warmUpMs: 20_000,
      warmUpRuns: 10 * tasks.length,
      baseline,
      implementations: [createEmbedded(() => ({ runtimeModules }))],
    });
  },
};

async function recordExpectedOutputs(files: Files): Promise<Task[]> {
  using directory = createTempDirectory(files);
  await using deno = await baseline.open(directory.path);
  const tasks: Task[] = [];
  for (const [, script] of AGENT_TASKS) tasks.push({ ...(await deno.run(script)), script });
  return tasks;
}

/** The everyday scripts, round-robin. */
export const everyday: BenchmarkCase = {
  name: "everyday",
  files: EVERYDAY_FILES,
  createTask: cycleTasks(Object.values(EVERYDAY_TASKS)),
  inFlight: 64,
  implementations: [embedded],
};

/** Prepends a statement that makes each script unique. A comment would not survive type stripping. */
function cycleTasks(tasks: Task[]): BenchmarkCase["createTask"] {
  return (index) => {
    const { script, stdout, exitCode } = tasks[index % tasks.length] as Task;
    return { script: `console.log(${index});\n${script}`, stdout: `${index}\n${stdout}`, exitCode };
  };
}
