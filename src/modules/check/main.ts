// The entry point of a type checker's process.
import { serveTasks } from "../../subprocess/child.ts";
import { checkScript } from "./check.ts";

const stateDirectory = process.argv[4] as string;

serveTasks(checkScript, () => checkScript({ workspace: stateDirectory, stateDirectory, script: "", modules: [] }));
