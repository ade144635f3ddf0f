import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { expect, onTestFinished } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";

/** A comment after a `console.log`, or a shell comment that is a number or JSON, is an expected line of the output. */
const EXPECTED_OUTPUT = /(?:console\.log\(.*\); \/\/ (.+)|(?:^| )# (\d+|\{.*))$/gm;

export const getBinPath = (name: string) => resolve("node_modules/.bin", name);

/** The fenced blocks of a page that name their language. */
export function readCodeBlocks(path: string) {
  const found = readFileSync(path, "utf8").matchAll(/^```(\w*)\n(.*?)^```$/gms);
  return [...found].map(([, language, text]) => ({ language, text })).filter(({ language }) => language);
}

/** Runs a page in the directory of a project that has the package. The test fails if it skips a block. */
export class Page {
  readonly directory: string;
  readonly env: Record<string, string>;
  /** What must differ on a test's machine, such as a port, by the page's text for it. */
  readonly replacements = new Map<string, string>();
  readonly #blocks;

  constructor(path: string, directory: string) {
    this.directory = directory;
    this.env = {
      PEDELEC_HOME: createTempDirectory(),
      PATH: join(directory, "node_modules/.bin") + delimiter + process.env.PATH,
    };
    this.#blocks = readCodeBlocks(path);
    onTestFinished(({ task }) => {
      if (task.result?.state !== "fail") expect(this.#blocks, `not executed in ${path}`).toEqual([]);
    });
  }

  /** The text of the next block. */
  takeBlock(language: string): string {
    const block = this.#blocks.shift();
    expect(block?.language, block?.text).toBe(language);
    return [...this.replacements].reduce(
      (text, [search, replacement]) => text.replaceAll(search, replacement),
      block.text,
    );
  }

  saveFile(path: string, text: string): void {
    mkdirSync(dirname(join(this.directory, path)), { recursive: true });
    writeFileSync(join(this.directory, path), text);
  }

  /** Resolves to the stdout of a command, which must succeed and print the lines that `source` expects. */
  async runShell(command = this.takeBlock("sh"), source = command): Promise<string> {
    const { stdout } = await execa("bash", ["-euo", "pipefail", "-c", command], this.#getSpawnOptions());
    const expectedLines = [...source.matchAll(EXPECTED_OUTPUT)].map(([, logged, printed]) => logged ?? printed);
    expect(stdout.split("\n"), source).toEqual(expect.arrayContaining(expectedLines));
    return stdout;
  }

  /** Type-checks a program strictly, and runs it. */
  async runProgram(source = this.takeBlock("ts")): Promise<string> {
    this.saveFile("main.ts", source);
    await this.typeCheck("main.ts");
    return this.runShell("node main.ts", source);
  }

  async typeCheck(file: string): Promise<void> {
    await this.runShell(`${getBinPath("tsc")} --noEmit --strict --skipLibCheck --module nodenext --types node ${file}`);
  }

  /** Starts a block whose last command keeps running, and resolves to the line of its stdout that says it is ready. */
  async start(ready: RegExp, command = this.takeBlock("sh")): Promise<{ readyLine: string; stop(): Promise<unknown> }> {
    const child = execa("bash", ["-ec", command.trimEnd().replace(/.*$/, "exec $&")], this.#getSpawnOptions());
    const ended = child.catch((error) => error);
    const stop = () => {
      child.kill();
      return ended;
    };
    onTestFinished(async () => void (await stop()));
    const readyLine = await new Promise<string>((resolve, reject) => {
      createInterface(child.stdout).on("line", (line) => ready.test(line) && resolve(line));
      void ended.then((end) => reject(new Error(`${command} ended before it was ready: ${end.stderr}`)));
    });
    return { readyLine, stop };
  }

  #getSpawnOptions() {
    return { cwd: this.directory, env: this.env, stdin: "ignore" } as const;
  }
}
