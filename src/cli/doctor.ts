import { describeRuntime } from "../workers/describe.ts";
import { prepareHome } from "../workspace/home.ts";
import type { Config } from "./config.ts";
import { printLine } from "./terminal/process.ts";

export async function printDiagnostics(config: Config): Promise<void> {
  const home = prepareHome(config.home);
  // Before the worker starts, so that a report of its failure has these too.
  printRow("Node", `${process.versions.node} (${process.platform}, ${process.arch})`);
  printRow("State directory", home);
  const { denoVersion, denoPath, confinement, checkpointFailure, sharesForkServers } = await describeRuntime(home);
  printRow("Deno", `${denoVersion} (${denoPath})`);
  printRow("Confinement", confinement.join(", "));
  printRow(
    "Workers",
    checkpointFailure
      ? `A process for each run, with no checkpoints: ${checkpointFailure}`
      : `Forked from ${sharesForkServers ? "a shared fork server" : "a fork server each"}, and restored from a checkpoint after each run`,
  );
}

function printRow(label: string, value: string): void {
  printLine(`${label.padEnd(17)}${value}`);
}
