import type { ErrorData } from "../../../core/errors.ts";
import type { RunOutput, RunResult } from "../../../core/run.ts";
import { hasEnded, type RunInfo } from "../../../core/run-store.ts";
import { getRunPath, type ServiceApi } from "./api.ts";
import { createElement, getElement, setText, updateChildren } from "./dom.ts";
import { formatCount, formatDateTime, formatDuration, formatElapsed } from "./format.ts";
import {
  createFailureText,
  createStateBadge,
  createStopButton,
  createWorkspaceLink,
  getRunAgeMs,
} from "./run-elements.ts";
import type { Snapshot } from "./snapshot.ts";

/** Laying out a mebibyte of text would block the page. */
const MAX_TEXT_LENGTH = 20_000;

type RunDetails = RunInfo & { result?: RunResult & { value?: unknown }; error?: ErrorData };
type Field = [name: string, ...content: (Node | string | false | undefined)[]];

/** The dialog that shows one run. */
export class RunView {
  readonly #dialog = getElement<HTMLDialogElement>("run");
  #runId: string | undefined;
  /** Set once the run has ended or is unknown, so that its output is not fetched again. */
  #isFinal = false;

  /** Opens the dialog for `runId`, or closes it for `undefined`. */
  selectRun(runId: string | undefined): void {
    if (runId === this.#runId) return;
    this.#runId = runId;
    this.#isFinal = false;
    setText("run-id", runId ?? "");
    for (const id of ["run-actions", "run-fields", "run-output"]) getElement(id).replaceChildren();
    if (runId === undefined) this.#dialog.close();
    else this.#dialog.showModal();
  }

  async refresh(api: ServiceApi, { timestamp, info }: Snapshot): Promise<void> {
    const runId = this.#runId;
    if (runId === undefined || this.#isFinal) return;
    const run = await api.fetchResult<RunDetails>(getRunPath(runId)).catch((error: Error) => error);
    if (runId !== this.#runId) return;
    if (run instanceof Error)
      return updateChildren(getElement("run-output"), [createElement("p", "error", run.message)]);
    this.#isFinal = hasEnded(run);
    updateChildren(getElement("run-actions"), this.#isFinal || info.token.readOnly ? [] : [createStopButton(runId)]);
    updateChildren(getElement("run-fields"), getFields(run, timestamp).flatMap(createField));
    updateChildren(getElement("run-output"), createOutput(run));
  }
}

function getFields(run: RunDetails, timestamp: number): Field[] {
  const { kind, detached, labels = {}, startedAt, endedAt, queuedMs, durationMs, cpuTimeMs, peakMemoryMb } = run;
  const hasUsage = hasEnded(run) && startedAt !== undefined;
  return [
    ["State", createStateBadge(run), !hasEnded(run) && ` for ${formatElapsed(getRunAgeMs(run, timestamp))}`],
    ["Error", ...createFailureText(run)],
    ["Workspace", createWorkspaceLink(run.workspace)],
    ["Kind", kind === "agent" ? "An Agent's run" : detached ? "Submitted" : "Direct"],
    ["Labels", ...Object.entries(labels).map(([name, value]) => createElement("bdi", "label", `${name}=${value}`))],
    ["Queued at", formatDateTime(run.queuedAt)],
    ["Started at", startedAt && formatDateTime(startedAt)],
    ["Ended at", endedAt && formatDateTime(endedAt)],
    ["Queue time", queuedMs !== undefined && formatDuration(queuedMs)],
    ["Duration", hasUsage && formatDuration(durationMs ?? 0)],
    ["CPU time", hasUsage && formatDuration(cpuTimeMs ?? 0)],
    ["Peak memory", hasUsage && `${formatCount(peakMemoryMb ?? 0)} MiB`],
  ];
}

/** A field without content is omitted. */
function createField([name, ...content]: Field): HTMLElement[] {
  const nodes = content.filter((node) => node !== false && node !== undefined);
  return nodes.length === 0 ? [] : [createElement("dt", "", name), createElement("dd", "", ...nodes)];
}

function createOutput({ detached, result, error }: RunDetails): HTMLElement[] {
  if (!detached) return [createElement("p", "muted", "Output is stored only for submitted runs.")];
  const { stdout, stderr }: Partial<RunOutput> = result ?? error?.details ?? {};
  const texts = { error: error?.message, value: JSON.stringify(result?.value), stdout, stderr };
  return Object.entries(texts).flatMap(([name, text]) => {
    if (!text) return [];
    const title = text.length > MAX_TEXT_LENGTH ? `${name} (first ${formatCount(MAX_TEXT_LENGTH)} characters)` : name;
    return [createElement("h3", "", title), createElement("pre", "", text.slice(0, MAX_TEXT_LENGTH))];
  });
}
