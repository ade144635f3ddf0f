import { constants } from "node:fs";
import { lstat, open } from "node:fs/promises";
import { join } from "node:path";
import { MAX_PATH_LENGTH, MAX_PATH_LIST_BYTES, MIB } from "../../core/limits.ts";
import type { FileChange } from "../../core/run.ts";
import { formatFileState, JournalRecord } from "../change-journal.ts";

interface FileHistory {
  /** Both are absent until a change is recorded. */
  existedBefore?: boolean;
  existsAfter?: boolean;
  pendingCount: number;
  /** The file's state before the earliest pending call. */
  pendingState: string;
}

/** The longest path, if JSON escapes each character, and a file state. */
const MAX_LINE_LENGTH = 7 * MAX_PATH_LENGTH;

/** Reduces a journal's records to each file's net change. The records come from the guest, and are not trusted. */
export class ChangeSet {
  readonly #histories = new Map<string, FileHistory>();
  #pathListBytes = 0;

  /** Throws if the paths that it retains exceed `MAX_PATH_LIST_BYTES`. */
  addRecord(type: unknown, path: unknown, state: unknown): void {
    if (typeof path !== "string" || path.split("/").some((name) => name === "" || name === "..")) return;
    const history = this.#histories.getOrInsertComputed(path, () => {
      this.#pathListBytes += Buffer.byteLength(path);
      if (this.#pathListBytes > MAX_PATH_LIST_BYTES)
        throw new RangeError(`they have more than ${MAX_PATH_LIST_BYTES / MIB} MiB of paths.`);
      return { pendingCount: 0, pendingState: "" };
    });
    if (type === JournalRecord.Pending) {
      if (history.pendingCount++ === 0) history.pendingState = String(state);
      return;
    }
    history.pendingCount--;
    if (type !== JournalRecord.Unchanged) {
      history.existedBefore ??= type !== JournalRecord.Created;
      history.existsAfter = type !== JournalRecord.Deleted;
    }
    // Frees the memory of a run that creates and deletes many files.
    if (history.pendingCount === 0 && !history.existedBefore && !history.existsAfter) {
      this.#histories.delete(path);
      this.#pathListBytes -= Buffer.byteLength(path);
    }
  }

  /** `getState` gives a file's present state, for the calls that were still pending when the run ended. */
  async listChanges(getState: (path: string) => Promise<string>): Promise<FileChange[]> {
    const changes: FileChange[] = [];
    for (const path of [...this.#histories.keys()].sort()) {
      let { existedBefore, existsAfter, pendingCount, pendingState } = this.#histories.get(path) as FileHistory;
      const state = pendingCount > 0 ? await getState(path) : pendingState;
      if (state !== pendingState) {
        existedBefore ??= pendingState !== "";
        existsAfter = state !== "";
      }
      if (existsAfter) changes.push({ path, type: existedBefore ? "modified" : "created" });
      else if (existedBefore) changes.push({ path, type: "deleted" });
    }
    return changes;
  }
}

/** Returns the net changes in a journal. A run that changed nothing has no journal. */
export async function readChanges(journalPath: string, workspace: string): Promise<FileChange[]> {
  const changeSet = new ChangeSet();
  try {
    await using journal = await open(journalPath, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    let partialLine = "";
    for await (const chunk of journal.createReadStream({ encoding: "utf8", autoClose: false })) {
      const lines = (partialLine + chunk).split("\n");
      // What remains at the end of the file is a record that a kill interrupted, before its call began.
      partialLine = (lines.pop() as string).slice(0, MAX_LINE_LENGTH);
      for (const line of lines) changeSet.addRecord(...(JSON.parse(line) as [unknown, unknown, unknown]));
    }
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  }
  return changeSet.listChanges((path) => getFileState(join(workspace, path)));
}

async function getFileState(path: string): Promise<string> {
  const stats = await lstat(path, { bigint: true }).catch(() => undefined);
  if (!stats || stats.isDirectory()) return "";
  return formatFileState(Number(stats.ino), Number(stats.size), Number(stats.mtimeMs), Number(stats.mode));
}
