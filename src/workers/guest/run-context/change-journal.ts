/**
 * Records a run's changes to the Workspace in a write-ahead journal, which the host reads once the run has ended. Every
 * thread appends to the same file, and it survives a kill. Only the files that a call names are examined.
 */
import { formatFileState, JournalRecord } from "../../change-journal.ts";
import { createDictionary, stringifyJson, uncurryThis } from "../primordials.ts";
import { core } from "../runtime.ts";
import { toWorkspacePath } from "../sandbox/path-validation.ts";

/** A file, with its state before a call. The state is "" if there is no such file. */
export interface Observation {
  path: string;
  state: string;
}

/** The longest tick of the clock with which Linux stamps files, plus rounding. */
const TIMESTAMP_GRANULARITY_MS = 12;
const { lstatSync, openSync, FsFile } = Deno;
const writeFile = uncurryThis(FsFile.prototype.writeSync);
const closeFile = uncurryThis(FsFile.prototype.close);
const getTime = uncurryThis(Date.prototype.getTime);
const subarray = uncurryThis(Uint8Array.prototype.subarray);
const { now } = Date;
const { wait } = Atomics;
const sleepCell = new Int32Array(new SharedArrayBuffer(4));

let journalPath: string | undefined;
let journal: Deno.FsFile | undefined;
let changedPaths = createDictionary<true>();
/** Files that may be written at any later time. */
let watchedFiles = createDictionary<{ observation: Observation; mayBeDeleted: boolean }>();

/** Returns `undefined` unless the run has `trackChanges`. */
export function getJournalPath(): string | undefined {
  return journalPath;
}

export function startJournal(path: string): void {
  journalPath = path;
}

/** Ends the observation of the watched files. */
export function finishJournal(): void {
  for (const path in watchedFiles) {
    const { observation, mayBeDeleted } = watchedFiles[path] as NonNullable<(typeof watchedFiles)[string]>;
    // A descriptor cannot delete its file, so that was another call, or another run.
    if (!mayBeDeleted && getFileState(path) === "") appendRecords(formatRecord(JournalRecord.Unchanged, path));
    else endObservations([observation], false);
  }
  if (journal) closeFile(journal);
  journal = journalPath = undefined;
  changedPaths = createDictionary();
  watchedFiles = createDictionary();
}

/** Precedes a call that may change `paths`, which are real paths. */
export function beginObservations(paths: string[]): Observation[] {
  const observations: Observation[] = [];
  let records = "";
  for (let index = 0; index < paths.length; index++) {
    const path = paths[index] as string;
    if (toWorkspacePath(path) === undefined) continue;
    const state = getFileState(path);
    observations[observations.length] = { path, state };
    records += formatRecord(JournalRecord.Pending, path, state);
  }
  appendRecords(records);
  return observations;
}

/** `isWritten` is set if the call is known to have written the files, which their state need not show. */
export function endObservations(observations: Observation[], isWritten: boolean): void {
  let records = "";
  for (let index = 0; index < observations.length; index++) {
    const { path, state } = observations[index] as Observation;
    const newState = getFileState(path);
    if (newState === state && !(isWritten && state !== "")) records += formatRecord(JournalRecord.Unchanged, path);
    else {
      changedPaths[path] = true;
      const type = state === "" ? "Created" : newState === "" ? "Deleted" : "Modified";
      records += formatRecord(JournalRecord[type], path);
    }
  }
  appendRecords(records);
}

/** Observes a file until the run ends, for writers that are native code. */
export function watchFile(path: string, mayBeDeleted: boolean): void {
  if (watchedFiles[path] || toWorkspacePath(path) === undefined) return;
  waitForNewTimestamp(path);
  watchedFiles[path] = { observation: beginObservations([path])[0] as Observation, mayBeDeleted };
}

/** A write within the clock tick of the previous one could leave a file's state the same. */
export function waitForNewTimestamp(path: string): void {
  const modifiedAt = changedPaths[path] ? undefined : statEntry(path)?.mtime;
  const ageMs = modifiedAt ? now() - getTime(modifiedAt) : -1;
  if (ageMs >= 0 && ageMs < TIMESTAMP_GRANULARITY_MS) wait(sleepCell, 0, 0, TIMESTAMP_GRANULARITY_MS - ageMs);
}

export function statEntry(path: string): Deno.FileInfo | undefined {
  try {
    return lstatSync(path);
  } catch {
    return undefined;
  }
}

function getFileState(path: string): string {
  const info = statEntry(path);
  if (!info || info.isDirectory) return "";
  return formatFileState(info.ino ?? 0, info.size, info.mtime ? getTime(info.mtime) : 0, info.mode ?? 0);
}

function formatRecord(type: string, path: string, state = ""): string {
  return `["${type}",${stringifyJson(toWorkspacePath(path))},"${state}"]\n`;
}

function appendRecords(records: string): void {
  if (records === "" || journalPath === undefined) return;
  journal ??= openSync(journalPath, { __proto__: null, append: true, create: true } as Deno.OpenOptions);
  const bytes = core.encode(records);
  const byteCount = core.byteLength(records);
  for (let offset = writeFile(journal, bytes); offset < byteCount;)
    offset += writeFile(journal, subarray(bytes, offset));
}
