/**
 * A Workspace's token sees a record of every run there, as it does their counts and usage. The operator's runs may have
 * had tools, inputs or Full Access that the token lacks, so their text is removed.
 */
import { PedelecError } from "../../core/errors.ts";
import type { RunRecord } from "../../core/run.ts";
import type { StoredRun } from "../../core/run-store.ts";
import type { AccessScope } from "./access-scope.ts";

const REDACTED_MESSAGE = "The operator started this run, so its details need the service's token.";

export function redactRecord<Run extends Partial<RunRecord>>(accessScope: AccessScope, run: Run): Run {
  if (!(run.labels || run.failure) || accessScope.ownsRun(run)) return run;
  const { labels: _labels, ...record } = run;
  if (record.failure) record.failure = { name: record.errorCode ?? "Exit", message: REDACTED_MESSAGE };
  return record as Run;
}

export function redactStoredRun(accessScope: AccessScope, run: StoredRun): StoredRun {
  if (accessScope.ownsRun(run)) return run;
  const { result, error, ...info } = redactRecord(accessScope, run);
  return result || error ? { ...info, error: new PedelecError("UNAUTHORIZED", REDACTED_MESSAGE).toJSON() } : info;
}
