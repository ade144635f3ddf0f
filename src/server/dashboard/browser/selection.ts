/** What the page shows. It is stored in the URL fragment, so that a view can be bookmarked and shared. */
export interface ViewSelection {
  workspace?: string;
  runId?: string;
}

export function readSelection(): ViewSelection {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return { workspace: parameters.get("workspace") || undefined, runId: parameters.get("run") || undefined };
}

/** Returns the URL fragment for the current selection with `changes` applied. */
export function formatSelection(changes: ViewSelection): string {
  const { workspace, runId } = { ...readSelection(), ...changes };
  return `#${new URLSearchParams({ ...(workspace && { workspace }), ...(runId && { run: runId }) })}`;
}

/** Unlike an assignment to `location.hash`, an empty selection does not scroll to the top. */
export function updateSelection(changes: ViewSelection): void {
  history.pushState(null, "", formatSelection(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
