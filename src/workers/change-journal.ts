/**
 * The format of the journal behind `trackChanges`, which the guest writes and the host reads. Each line is a JSON array
 * of a record type, a Workspace-relative path and a file state.
 */
export const JournalRecord = {
  /** A call may change the file, whose present state is in the record. One of the other types follows, unless it is killed. */
  Pending: "pending",
  Unchanged: "unchanged",
  Created: "created",
  Modified: "modified",
  Deleted: "deleted",
} as const;

/** The journal's name in its worker's directory. */
export function getJournalName(sequence: number): string {
  return `${sequence}.changes`;
}

export function formatFileState(inode: number, size: number, modifiedAtMs: number, mode: number): string {
  return `${inode}:${size}:${modifiedAtMs}:${mode}`;
}
