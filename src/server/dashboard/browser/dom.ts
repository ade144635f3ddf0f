export function getElement<Kind extends HTMLElement = HTMLElement>(id: string): Kind {
  return document.getElementById(id) as Kind;
}

/** Strings become text nodes, so user-supplied names are never parsed as HTML. */
export function createElement(tag: string, className: string, ...children: (string | Node)[]): HTMLElement {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Leaves equal text in place, which preserves a selection and does not repeat a screen reader's announcement. */
export function setText(id: string, text: string): void {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

/** Replaces only the children that differ, so that the others keep their focus, selection and clicks in progress. */
export function updateChildren(parent: Element, children: readonly Element[]): void {
  for (const [index, child] of children.entries()) {
    const current = parent.children.item(index);
    if (!current) parent.append(child);
    else if (!current.isEqualNode(child)) current.replaceWith(child);
  }
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** Updates a table body from the cells of each row, by the row's key. */
export function updateRows(id: string, cellsByKey: readonly (readonly [key: string, cells: HTMLElement[]])[]): void {
  const body = getElement<HTMLTableSectionElement>(id);
  const keys = new Set(cellsByKey.map(([key]) => key));
  const rowsByKey = new Map([...body.rows].map((row) => [row.dataset.key as string, row]));
  for (const [key, row] of rowsByKey) if (!keys.has(key)) row.remove();
  for (const [index, [key, cells]] of cellsByKey.entries()) {
    const row = rowsByKey.get(key) ?? document.createElement("tr");
    row.dataset.key = key;
    updateChildren(row, cells);
    if (body.rows.item(index) !== row) body.insertBefore(row, body.rows.item(index));
  }
}
