import { join } from "node:path";
import type { BuildOptions } from "esbuild";
import { small } from "../cases/small.ts";
import type { Task } from "../harness/types.ts";
import { bundleScript, createProject, createTasks } from "../real-work/case.ts";
import { WORKLOADS } from "../real-work/workloads.ts";
import type { BundlePlatform, Job } from "./types.ts";

const GUEST_DIRECTORY = join(import.meta.dirname, "guest");
const BUNDLE_ENTRY = `import handler from "./script.mts";
import { createMain } from ${JSON.stringify(join(GUEST_DIRECTORY, "main.ts"))};
exportMain(createMain(handler));`;

/** A `browser` bundle needs no Node API, and is usually the smaller one. A `node` bundle has the baseline's options. */
const PLATFORM_OPTIONS: Record<BundlePlatform, BuildOptions> = {
  browser: { platform: "browser", mainFields: ["browser", "module", "main"], alias: {}, banner: {} },
  node: {},
};

export const JOB_NAMES: string[] = [small.name, ...WORKLOADS.map(({ name }) => name)];

/** Computes the expected outputs and the bundles once, for all contenders. */
export async function createJob(name: string): Promise<{ job: Job } & Pick<Task, "normalizeStdout">> {
  const workload = WORKLOADS.find((candidate) => candidate.name === name);
  if (!workload) return { job: { name, files: small.files } };
  using project = createProject(workload);
  const tasks = await createTasks(workload, project.path);
  const normalizeStdout = tasks[0]?.normalizeStdout;
  const calls = {
    packages: workload.packages,
    tasks: tasks.map(({ normalizeStdout: _normalizeStdout, ...task }) => task),
    isNormalized: normalizeStdout !== undefined,
    bundles: { browser: await bundleProgram(project.path, "browser"), node: await bundleProgram(project.path, "node") },
    baselineBundle: await bundleScript(project.path),
  };
  return { job: { name, files: workload.files ?? {}, calls }, normalizeStdout };
}

/** Returns a minified, tree-shaken expression whose value is a `GuestMain`. */
async function bundleProgram(directory: string, platform: BundlePlatform): Promise<string> {
  const code = await bundleScript(directory, {
    stdin: { contents: BUNDLE_ENTRY, resolveDir: directory },
    format: "iife",
    legalComments: "none",
    inject: [join(GUEST_DIRECTORY, "globals.ts")],
    ...PLATFORM_OPTIONS[platform],
  });
  return `(function () { let main; const exportMain = (value) => { main = value; };\n${code}\nreturn main; })()`;
}
