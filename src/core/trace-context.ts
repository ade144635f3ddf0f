/** The W3C Trace Context of a run's parent span. It is empty if the caller has a span but no W3C propagator. */
export interface TraceContext {
  traceparent?: string;
  tracestate?: string;
}

/** W3C Trace Context allows a `tracestate` to be dropped beyond this length. */
const MAX_FIELD_LENGTH = 512;

/** Picks the W3C fields from untrusted headers or metadata. As that standard requires, bad ones are ignored. */
export function parseTraceContext(carrier: unknown): TraceContext | undefined {
  const { traceparent, tracestate } = (carrier ?? {}) as Record<string, unknown>;
  if (!isFieldValid(traceparent)) return undefined;
  return isFieldValid(tracestate) ? { traceparent, tracestate } : { traceparent };
}

function isFieldValid(value: unknown): value is string {
  return typeof value === "string" && value.length <= MAX_FIELD_LENGTH;
}
