import type { Files } from "../support/temp-directory.ts";

const generateLines = (count: number, createLine: (index: number) => string): string =>
  Array.from({ length: count }, (_, index) => `${createLine(index)}\n`).join("");
const selectChoice = (choices: string, index: number): string =>
  choices.split(" ").at(index % choices.split(" ").length) as string;
const formatDate = (index: number): string => new Date(Date.UTC(2024, 0, 1 + index)).toISOString().slice(0, 10);

const createOrderLine = (index: number): string =>
  [
    index,
    formatDate(index),
    (index * index) % 12,
    selectChoice("north south east", index),
    1 + (index % 7),
    ((index * 37) % 500) / 4,
  ].join();
const createLogLine = (index: number): string =>
  `[${formatDate(index)}] "GET ${selectChoice("/ /cart /search?q=a /login", index)} HTTP/1.1" ${selectChoice("200 200 404 200 503", index)} ${(index * 53) % 900}`;
const USERS = Array.from({ length: 12 }, (_, id) => ({
  id,
  name: `User ${id}`,
  email: id === 5 ? "none" : `user${id}@example.com`,
  team: selectChoice("core web core", id),
  balance: id * 1234.5,
  tags: ["active"],
}));
const NOTES = "# Notes\n\nSee the [guide](guide.md).\n";

/** A small project, on which the agent tasks operate. */
export const PROJECT_FILES: Files = {
  "package.json": JSON.stringify({ name: "shop", version: "1.4.9", type: "module", scripts: { test: "vitest" } }),
  "config.yaml": "# Settings\nserver:\n  port: 8080\nfeatures: [cart, search]\n",
  "data/orders.csv": `id,day,user,region,qty,price\n${generateLines(200, createOrderLine)}`,
  "data/contacts.csv": '\uFEFFname,note\r\n"Shop, Ltd","said ""yes"""\r\nDepot,none\r\n',
  "data/users.json": JSON.stringify(USERS),
  "logs/access.log": generateLines(300, createLogLine),
  "logs/events.jsonl": generateLines(100, (index) =>
    JSON.stringify({ at: formatDate(index), type: selectChoice("view view buy", index) }),
  ),
  "docs/guide.md":
    "# Guide\n\nRead the [notes](notes.md) and the [plan](plan.md).\n\n## Café set-up\n\nOpen the shop.\n",
  "docs/notes.md": NOTES,
  "docs/notes-copy.md": NOTES,
  "docs/post.md": "---\ntitle: Opening\ntags: [news]\n---\nWe are open.\n",
  "src/cart.ts": `interface Item { sku: string; price: number; qty: number }
export class Cart {
  items: Item[] = [];
  add(item: Item): void { this.items.push(item); } // TODO: merge equal items
  total(): number { return this.items.reduce((sum, item) => sum + item.price * item.qty, 0); }
}
`,
  "src/lib/text.ts": "export const titleCase = (text: string) => text.replace(/\\b\\w/g, (c) => c.toUpperCase());\n",
  "src/legacy.cjs": "// FIXME: make this a module\nexports.shout = (text) => text.toUpperCase();\n",
};
