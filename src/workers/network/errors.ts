import { formatHostPattern, type HostPattern } from "../../core/host-patterns.ts";
import type { FetchFailure } from "../fetch-wire.ts";

/** A failure that the host decides on, as opposed to one of the connection. */
export class FetchError extends Error {
  readonly kind: FetchFailure["kind"];

  constructor(kind: FetchFailure["kind"], message: string) {
    super(message);
    this.kind = kind;
  }
}

export function createPermissionError(destination: HostPattern, reason: string): FetchError {
  return new FetchError("permission", `Requires net access to "${formatHostPattern(destination)}", but ${reason}`);
}

export function describeFailure(error: Error): FetchFailure {
  // Node reports the failure of several addresses as one error without a message.
  const { message } = error instanceof AggregateError ? error.errors[0] : error;
  return { kind: error instanceof FetchError ? error.kind : "network", message };
}
