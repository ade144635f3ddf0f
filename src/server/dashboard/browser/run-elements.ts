import type { RunInfo } from "../../../core/run-store.ts";
import { createElement } from "./dom.ts";
import { formatSelection } from "./selection.ts";

/** The whole path is shown, because two paths may differ in any segment. */
export function createWorkspaceLink(workspace: string): HTMLElement {
  const nameIndex = workspace.lastIndexOf("/") + 1;
  const text = createElement(
    "bdi",
    "",
    createElement("span", "muted", workspace.slice(0, nameIndex)),
    workspace.slice(nameIndex),
  );
  text.dir = "ltr";
  return createLink(formatSelection({ workspace, runId: undefined }), "", text);
}

export function createRunLink(runId: string): HTMLElement {
  return createLink(formatSelection({ runId }), "code", runId);
}

/** `page.ts` handles its clicks by delegation. */
export function createStopButton(runId: string): HTMLElement {
  const button = createElement("button", "stop", "Stop");
  button.dataset.runId = runId;
  button.ariaLabel = `Stop ${runId}`;
  return button;
}

export function createStateBadge({ state, failure, exitCode }: RunInfo): HTMLElement {
  if (state === "completed" && failure) return createElement("span", "badge failed", `exit ${exitCode}`);
  return createElement("span", `badge ${state}`, state);
}

export function createFailureText({ failure }: RunInfo): (Node | string)[] {
  return failure ? [createElement("b", "error", failure.name), " ", createElement("bdi", "", failure.message)] : [];
}

/** Returns the time that an active run has spent in its current state. */
export function getRunAgeMs({ queuedAt, startedAt = queuedAt }: RunInfo, timestamp: number): number {
  return timestamp - Date.parse(startedAt);
}

function createLink(href: string, className: string, content: Node | string): HTMLElement {
  const link = createElement("a", className, content);
  link.setAttribute("href", href);
  return link;
}
