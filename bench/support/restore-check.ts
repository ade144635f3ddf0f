import assert from "node:assert/strict";
import type { Stats } from "pedelec-runtime";

/** With `PEDELEC_CHECKPOINT=verify`, a restore also fails if any byte differs from the checkpoint. */
export function assertNoFailedRestore({ workers }: Stats): void {
  const failureCount = workers.retired["restore failed"] ?? 0;
  assert.equal(failureCount, 0, `${failureCount} workers exited because a restore failed`);
}
