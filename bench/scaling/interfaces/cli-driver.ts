import { writeFile } from "node:fs/promises";
import { execa, type Options } from "execa";
import type { FileChange } from "pedelec-runtime";
import { CLI_PATH } from "../../implementations/command.ts";
import { type Driver, MAX_OUTPUT_BYTES, RUN_WAIT_MS, type ScriptResult } from "./driver.ts";

export type CommandExecutor = (args: string[], options?: Pick<Options, "input" | "env">) => Promise<ScriptResult>;

/** Returns a function that executes `pedelec`, with `env` as the base of its environment. */
export function createCommandExecutor(env: Record<string, string>): CommandExecutor {
  return async (args, options) => {
    const { exitCode, stdout, stderr, shortMessage } = await execa(process.execPath, [CLI_PATH, ...args], {
      input: options?.input ?? "",
      extendEnv: false,
      env: { ...env, ...options?.env },
      maxBuffer: MAX_OUTPUT_BYTES,
      stripFinalNewline: false,
      reject: false,
    });
    if (exitCode === undefined) throw new Error(shortMessage);
    return { exitCode, stdout, stderr };
  };
}

/** A run has a pool of its own. Stored runs are those of the service at `url`. */
export function createCliDriver(execute: CommandExecutor, url: string, workspace: string): Driver {
  const readStdout = async (args: string[], input?: string): Promise<string> => {
    const { exitCode, stdout, stderr } = await execute([...args, "--url", url], { input });
    if (exitCode !== 0) throw new Error(`pedelec ${args[0]} exited with code ${exitCode}: ${stderr}`);
    return stdout;
  };
  const readJson = async <Result>(...args: string[]): Promise<Result> => JSON.parse(await readStdout(args));
  const rejectFileMethod = (): Promise<never> => Promise.reject(new Error("The command line has no file commands."));
  return {
    async run({ script, input, args = [], env = {}, stdin, secrets = {}, module, allowNet, ...settings }) {
      const scriptPath = `${workspace}.ts`;
      await writeFile(scriptPath, script);
      const flags = [
        input !== undefined && `--input=${JSON.stringify(input)}`,
        module && `--module=${module.name}=${module.entry}`,
        allowNet && `--allow-net=${allowNet}`,
        settings.format && `--format=${settings.format}`,
        settings.check && "--check",
        settings.trackChanges && "--track-changes",
        ...Object.entries(env).map(([name, value]) => `--env=${name}=${value}`),
        ...Object.entries(secrets).map(([name, { hosts }]) => `--secret=${name}=${hosts}`),
      ].filter((flag) => typeof flag === "string");
      const result = await execute(["run", scriptPath, "--workspace", workspace, ...flags, "--", ...args], {
        input: stdin,
        env: Object.fromEntries(Object.entries(secrets).map(([name, { value }]) => [name, value])),
      });
      const changes = Array.from(
        result.stderr.matchAll(/^pedelec: (created|modified|deleted) (".*")$/gm),
        ([, type, path]) => ({ path: JSON.parse(path as string), type }) as FileChange,
      );
      const hasValue = input !== undefined && result.exitCode === 0;
      return { ...result, changes, value: hasValue ? JSON.parse(result.stdout) : undefined };
    },
    submit: async (script, input) =>
      (
        await readStdout(["run", "-", "--detach", "--workspace", workspace, `--input=${JSON.stringify(input)}`], script)
      ).trim(),
    getRun: (runId) => readJson("runs", "get", runId, `--wait-ms=${RUN_WAIT_MS}`),
    cancelRun: (runId) => readJson("runs", "cancel", runId),
    listRuns: (limit, cursor) =>
      readJson(
        "runs",
        "list",
        "--json",
        "--workspace",
        workspace,
        `--limit=${limit}`,
        ...(cursor ? ["--cursor", cursor] : []),
      ),
    getUsage: () => readJson("usage", "--json"),
    uploadFile: rejectFileMethod,
    readFile: rejectFileMethod,
    listFiles: rejectFileMethod,
  };
}
