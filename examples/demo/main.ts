import { cpSync } from "node:fs";
import { Pedelec } from "pedelec-runtime";
import { small } from "../../bench/cases/small.ts";
import { measureCase } from "../../bench/harness/measure.ts";
import { printHeader, printMeasurements } from "../../bench/harness/report.ts";
import { createTempDirectory } from "../../bench/support/temp-directory.ts";
import { runTour } from "./tour.ts";

{
  // The scripts write files, so they get a copy of the sample.
  using directory = createTempDirectory();
  cpSync(new URL("workspace", import.meta.url), directory.path, { recursive: true });
  await using pedelec = new Pedelec();
  await runTour(await pedelec.openWorkspace(directory.path));
}

console.log("\n# The rate, on small scripts that each read a JSON file and print");
printHeader();
printMeasurements(small.name, await measureCase(small));
