import { createReadStream, fstatSync, statSync } from "node:fs";
import { PedelecError } from "../../core/errors.ts";
import type { JobLabel } from "./job.ts";
import { type Line, readLines } from "./lines.ts";
import { isFailedResult, type JobResult } from "./results.ts";

/** The jobs that an earlier batch started, according to its results. */
export class StartedJobs {
  /** How many of the jobs matched so far had failed. */
  failedCount = 0;
  /** For each id, whether the result of each line failed. Jobs may share an id, and `null` stands for none. */
  readonly #results = new Map<JobLabel["id"], Map<number, boolean>>();

  static async load(path: string): Promise<StartedJobs> {
    const startedJobs = new StartedJobs();
    try {
      assertNotOverwritten(path);
      // A result holds its job's output, so it can be longer than any job.
      for await (const lines of readLines(createReadStream(path), Infinity)) {
        for (const line of lines) startedJobs.#add(parseResult(line), line.number);
      }
    } catch (cause) {
      const message = `--resume cannot use ${JSON.stringify(path)}: ${(cause as Error).message}.`;
      throw new PedelecError("DENO_ARGS_INVALID", message, { cause });
    }
    return startedJobs;
  }

  /** Consumes the result that has this job's id and line, and returns whether there was one. */
  takeExactMatch({ id, line }: JobLabel): boolean {
    const resultsByLine = this.#results.get(id);
    if (resultsByLine?.get(line)) this.failedCount++;
    return resultsByLine?.delete(line) ?? false;
  }

  /** Whether a result has this job's id on another line: either the job has moved, or another job shares its id. */
  hasIdMatch({ id }: JobLabel): boolean {
    return id !== null && (this.#results.get(id)?.size ?? 0) > 0;
  }

  /** Consumes any result with this job's id. Call it only after `takeExactMatch` has seen every job. */
  takeIdMatch({ id }: JobLabel): boolean {
    const [line] = this.#results.get(id)?.keys() ?? [];
    return line !== undefined && this.takeExactMatch({ id, line });
  }

  #add(result: JobResult, resultLine: number): void {
    if (!result.ok && result.started === false) return;
    // A result without a `line` gets a key that no job has, and so matches by id.
    this.#results
      .getOrInsertComputed(result.id, () => new Map())
      .set(result.line ?? -resultLine, isFailedResult(result));
  }
}

/** A shell's `> RESULTS` empties the file before the command starts, which would repeat every job. */
function assertNotOverwritten(path: string): void {
  const [results, stdout] = [statSync(path), fstatSync(1)];
  if (results.size > 0 || !results.isFile() || results.ino !== stdout.ino || results.dev !== stdout.dev) return;
  throw new Error("it is empty, and is also stdout. Append to it with >>, or omit --resume to run every job");
}

function parseResult({ number, text = "" }: Line): JobResult {
  let result: Partial<JobResult> | null;
  try {
    result = JSON.parse(text.trim());
  } catch {
    throw new Error(`line ${number} is not JSON. If it is an incomplete result, delete it to run its job again`);
  }
  const hasOutcome = result?.ok ? typeof result.result?.exitCode === "number" : result?.ok === false;
  if (hasOutcome && result?.id !== undefined) return result as JobResult;
  throw new Error(`line ${number} is not a result of pedelec batch`);
}
