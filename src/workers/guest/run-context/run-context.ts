/** Applies a job's environment, temporary directory and change journal, and passes them on to the run's threads. */
import { getJournalName } from "../../change-journal.ts";
import type { JobMessage } from "../../wire.ts";
import { createDictionary, type Dictionary, stringifyJson } from "../primordials.ts";
import { getWorkerDirectory, hasWorkerDirectory } from "../sandbox/path-validation.ts";
import { getJournalPath, startJournal } from "./change-journal.ts";
import { applyTimeZone, getAllVariables, setRunVariables } from "./env.ts";
import { connectStdin, setStdinConnector } from "./stdin.ts";
import { adoptTempDirectory, reserveTempDirectory, setRunSequence } from "./temp-directory.ts";

export interface ThreadContext {
  env: Dictionary<string>;
  tempDirectory: string | undefined;
  journalPath: string | undefined;
}

export function applyJobContext(job: JobMessage, connectJobStdin: (job: JobMessage) => void): void {
  setRunSequence(job.sequence);
  if (job.env) {
    setRunVariables(job.env);
    applyTimeZone();
  }
  if (job.stdin === "eager") connectJobStdin(job);
  else if (job.stdin) setStdinConnector(() => connectJobStdin(job));
  if (job.trackChanges) startJournal(`${getWorkerDirectory()}/${getJournalName(job.sequence)}`);
}

/** Returns the JSON of a new thread's `ThreadContext`. A thread cannot reach the host, so this also connects stdin. */
export function exportThreadContext(): string {
  connectStdin();
  const tempDirectory = hasWorkerDirectory() ? reserveTempDirectory() : undefined;
  return stringifyJson(
    createDictionary<unknown>({ env: getAllVariables(), tempDirectory, journalPath: getJournalPath() }),
  );
}

export function applyThreadContext({ env, tempDirectory, journalPath }: ThreadContext): void {
  setRunVariables(env);
  if (tempDirectory !== undefined) adoptTempDirectory(tempDirectory);
  if (journalPath !== undefined) startJournal(journalPath);
}
