import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { CLI_PATH } from "../implementations/command.ts";
import { createTempDirectory } from "../support/temp-directory.ts";
import { compareOperations, type TimedOperation } from "./timing.ts";

/** Times whole processes, from spawn to exit. */
export async function measureStartup(): Promise<void> {
  using stateDirectory = createTempDirectory();
  using directory = createTempDirectory({ "one.mjs": "console.log(1)" });
  const scriptPath = join(directory.path, "one.mjs");
  const spawnNode =
    (...args: string[]): TimedOperation =>
    async () => {
      // The environment is not inherited: NODE_EXTRA_CA_CERTS slows every startup, which would bias the ratios.
      const env = { PEDELEC_HOME: stateDirectory.path };
      const stdout = execFileSync(process.execPath, args, { cwd: import.meta.dirname, env, encoding: "utf8" });
      return () => assert.equal(stdout, "1\n");
    };
  const evaluateCode = (code: string): TimedOperation => spawnNode("--input-type=module", "--eval", code);
  await compareOperations("start", "", 11, {
    "empty Node process": evaluateCode("console.log(1)"),
    import: evaluateCode('import { Pedelec } from "pedelec-runtime"; console.log(+(Pedelec.name !== ""))'),
    "pedelec run": spawnNode(CLI_PATH, "run", scriptPath, "--workspace", directory.path),
  });
}
