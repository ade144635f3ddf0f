import { PedelecError } from "../../core/errors.ts";
import { findUncoveredHost, intersectHosts } from "../../core/host-patterns.ts";
import type { Job } from "../../core/run.ts";
import { validateHosts } from "../../core/run-options.ts";
import { type Grant, getGrantKey } from "../tokens.ts";

/** Returns the most that a scoped token may ask for, and `undefined` for the service token. */
export function getTokenHosts(grant: Grant): readonly string[] | undefined {
  return getGrantKey(grant) === undefined ? undefined : (grant.allowNet ?? []);
}

/** Throws if the untrusted list `requested` allows more than the token, or than the operator's `--allow-net`. */
export function assertHostsAllowed(
  requested: unknown,
  field: string,
  operatorHosts: readonly string[],
  grant: Grant = {},
): void {
  if (requested === undefined) return;
  const hosts = validateHosts(requested, field);
  const details = { field };
  const beyondToken = findUncoveredHost(hosts, getTokenHosts(grant) ?? hosts);
  if (beyondToken !== undefined) {
    const message = `${field} has "${beyondToken}", which is not in the allowNet that this token was created with.`;
    throw new PedelecError("UNAUTHORIZED", message, { details });
  }
  const beyondOperator = findUncoveredHost(hosts, operatorHosts);
  if (beyondOperator !== undefined) {
    const message = `${field} has "${beyondOperator}", which needs a service or node started with --allow-net for it.`;
    throw new PedelecError("INVALID_INPUT", message, { details });
  }
}

/** The stored hosts of a Thread or a submitted run may come from an embedded client, or from a service that allowed more. */
export function restrictJobHosts(job: Job, operatorHosts: readonly string[]): Job {
  if (!job.allowNet) return job;
  return { ...job, allowNet: intersectHosts(job.allowNet, operatorHosts) };
}
