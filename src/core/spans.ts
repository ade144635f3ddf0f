import { context, propagation, ROOT_CONTEXT, type Span, SpanStatusCode, trace } from "@opentelemetry/api";
import type { PedelecError } from "./errors.ts";
import type { Executor } from "./executor.ts";
import { MIB } from "./limits.ts";
import type { Job, RunHooks, RunOutcome, RunResult } from "./run.ts";
import { parseTraceContext, type TraceContext } from "./trace-context.ts";

const TRACER_NAME = "pedelec-runtime";

/** Returns the context of the caller's active span, or `undefined` if there is none. */
export function captureTraceContext(): TraceContext | undefined {
  const activeContext = context.active();
  if (!trace.getSpanContext(activeContext)) return undefined;
  const carrier = {};
  propagation.inject(activeContext, carrier);
  return parseTraceContext(carrier) ?? {};
}

/** Calls `execute` within a span, whose parent is `job.traceContext`. */
export function executeInSpan(
  spanName: string,
  job: Job,
  hooks: RunHooks,
  execute: Executor["execute"],
): Promise<RunOutcome> {
  // A stored run may be started from another caller's async context, so the active span alone is not its parent.
  const parentContext = job.traceContext ? propagation.extract(context.active(), job.traceContext) : ROOT_CONTEXT;
  // Not cached, because the SDK may be registered later, through another copy of the API.
  const span = trace.getTracer(TRACER_NAME).startSpan(spanName, undefined, parentContext);
  if (!span.isRecording()) return execute(job, hooks);

  setJobAttributes(span, job);
  const spanContext = trace.setSpan(parentContext, span);
  const tracedJob = { ...job, traceContext: context.with(spanContext, captureTraceContext) };
  // A tool call arrives on a worker's socket, whose async context is that of the run which started the worker.
  const tracedHooks = hooks.callTool ? { ...hooks, callTool: context.bind(spanContext, hooks.callTool) } : hooks;
  const outcome = execute(tracedJob, tracedHooks);
  outcome.then(
    (result) => endSpan(span, result, result.exitCode === 0 ? undefined : "NONZERO_EXIT"),
    (error: PedelecError) => endSpan(span, error.details ?? {}, error.code),
  );
  return outcome;
}

/** A Thread's id is a credential on the local socket, and scripts and their output are tenants' data: none is exported. */
function setJobAttributes(span: Span, { runId, kind, workspace, labels = {} }: Job): void {
  span.setAttributes({ "pedelec.run.id": runId, "pedelec.run.kind": kind, "pedelec.workspace": workspace });
  for (const [name, value] of Object.entries(labels)) span.setAttribute(`pedelec.run.label.${name}`, value);
}

function endSpan(span: Span, result: Partial<RunResult>, errorType: string | undefined): void {
  span.setAttributes({
    "pedelec.run.queued_ms": result.queuedMs,
    "pedelec.run.duration_ms": result.durationMs,
    "pedelec.run.cpu_time_ms": result.cpuTimeMs,
    "pedelec.run.peak_memory_bytes": result.peakMemoryMb && result.peakMemoryMb * MIB,
    "process.exit.code": result.exitCode,
    "error.type": errorType,
  });
  if (errorType !== undefined) span.setStatus({ code: SpanStatusCode.ERROR });
  span.end();
}
