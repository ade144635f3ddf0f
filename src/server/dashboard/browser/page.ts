import { PedelecError } from "../../../core/errors.ts";
import type { RunInfo } from "../../../core/run-store.ts";
import { getRunPath, ServiceApi } from "./api.ts";
import { Dashboard } from "./dashboard.ts";
import { getElement, setText } from "./dom.ts";
import { formatDateTime } from "./format.ts";
import { RunView } from "./run-view.ts";
import { readSelection, updateSelection } from "./selection.ts";
import { SnapshotLoader } from "./snapshot.ts";
import { clearToken, loadToken, storeToken } from "./token.ts";

const POLL_INTERVAL_MS = 1000;

const STATUS_LABELS = {
  signedOut: "",
  connecting: "Connecting",
  live: "Live",
  unreachable: "Unreachable, retrying",
  error: "Error, retrying",
};

interface Connection {
  token: string;
  api: ServiceApi;
  loader: SnapshotLoader;
}

const dashboard = new Dashboard();
const runView = new RunView();
const tokenInput = getElement<HTMLInputElement>("token");
const filterSelect = getElement<HTMLSelectElement>("filter");
let connection: Connection | undefined;
/** Incremented for each poll, so that a late response for an earlier token or selection is discarded. */
let pollCount = 0;
let pollTimer: number | undefined;

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  storeToken(tokenInput.value);
  tokenInput.value = "";
  applyLocation();
});
getElement("forget").addEventListener("click", () => signOut(""));
getElement("clear-filter").addEventListener("click", () => updateSelection({ workspace: undefined }));
filterSelect.addEventListener("change", () => updateSelection({ workspace: filterSelect.value }));
getElement("run").addEventListener("close", () => {
  if (connection && readSelection().runId && !getElement<HTMLDialogElement>("run").open)
    updateSelection({ runId: undefined });
});
addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement && target.dataset.runId) void stopRun(target.dataset.runId);
});
addEventListener("hashchange", applyLocation);
applyLocation();

/** Applies the stored token, and the token or the selection in the URL fragment. */
function applyLocation(): void {
  const token = loadToken();
  if (!token) return signOut("");
  if (token !== connection?.token) {
    clearData();
    const api = new ServiceApi(token);
    connection = { token, api, loader: new SnapshotLoader(api) };
    setPageState("connecting");
  }
  const { runId, workspace } = readSelection();
  runView.selectRun(runId);
  getElement("clear-filter").hidden = workspace === undefined;
  void pollService();
}

function signOut(reason: string): void {
  connection = undefined;
  clearToken();
  clearData();
  setText("refusal", reason);
  setPageState("signedOut");
  tokenInput.focus();
}

function clearData(): void {
  pollCount++;
  dashboard.clear();
  runView.selectRun(undefined);
  for (const id of ["problem", "stop-result", "refusal"]) setText(id, "");
}

async function pollService(): Promise<void> {
  clearTimeout(pollTimer);
  if (!connection) return;
  const { api, loader } = connection;
  const pollId = ++pollCount;
  const result = await loader.loadSnapshot(readSelection().workspace).catch((error: Error) => error);
  if (pollId !== pollCount) return;
  if (result instanceof Error) showPollError(result);
  else {
    setText("problem", "");
    dashboard.showSnapshot(result);
    setPageState("live");
    await runView.refresh(api, result);
  }
  if (pollId === pollCount) pollTimer = setTimeout(pollService, POLL_INTERVAL_MS);
}

function showPollError(error: Error): void {
  const serviceError = error instanceof PedelecError ? error : undefined;
  if (serviceError?.code === "THREAD_NOT_FOUND") return signOut("This token's Thread no longer exists on the service.");
  if (serviceError?.code === "UNAUTHORIZED" && !serviceError.details?.header)
    return signOut(`The service refused this token. ${error.message}`);
  // Either the filter or the token's own Workspace is out of scope, and the next poll distinguishes them.
  if (serviceError?.code === "WORKSPACE_ACCESS_DENIED" && readSelection().workspace !== undefined)
    return updateSelection({ workspace: undefined });
  const { lastTimestamp } = dashboard;
  const staleText = lastTimestamp === undefined ? "" : ` The data below is from ${formatDateTime(lastTimestamp)}.`;
  setText("problem", `${serviceError?.message ?? "The service does not respond."}${staleText}`);
  if (lastTimestamp !== undefined) dashboard.showGap();
  setPageState(serviceError ? "error" : "unreachable");
}

async function stopRun(runId: string): Promise<void> {
  const stoppingConnection = connection;
  setText("stop-result", `Stopping ${runId}…`);
  const text = await connection?.api.fetchResult<RunInfo>(getRunPath(runId), {}, "DELETE").then(
    (run) => describeStoppedRun(run),
    (error: Error) => `${runId} could not be stopped. ${error.message}`,
  );
  if (connection !== stoppingConnection) return;
  setText("stop-result", text ?? "");
  await pollService();
}

function describeStoppedRun({ runId, errorCode, endedAt }: RunInfo): string {
  if (errorCode === "DENO_EXECUTION_CANCELLED") return `Stopped ${runId}.`;
  return endedAt ? `${runId} had already ended.` : `${runId} was asked to stop, and has not ended yet.`;
}

function setPageState(state: keyof typeof STATUS_LABELS): void {
  document.body.dataset.state = state;
  setText("status", STATUS_LABELS[state]);
  getElement("login").hidden = state !== "signedOut";
  getElement("forget").hidden = state === "signedOut";
  // Without a snapshot, the empty tables would claim that there are no runs.
  getElement("live").hidden = dashboard.lastTimestamp === undefined;
}
