/** Runs in a Workspace, and prints `{ namespace: { member: isProxy } }` for the APIs that a script can reach. */
import { open } from "node:fs/promises";
import { builtinModules } from "node:module";
import { DatabaseSync } from "node:sqlite";
import { isProxy } from "node:util/types";

const FUNCTION_PROPERTIES = ["length", "name", "prototype"];

function listMembers(namespace) {
  const members = {};
  for (const name of Object.getOwnPropertyNames(namespace)) {
    if (name === "constructor" || (typeof namespace === "function" && FUNCTION_PROPERTIES.includes(name))) continue;
    let value;
    try {
      value = namespace[name];
    } catch {
      // A getter that needs an instance, or that is unavailable, is still listed.
    }
    const isConstant = /^[A-Z]/.test(name) && ["number", "string"].includes(typeof value);
    if (!isConstant) members[name] = isProxy(value);
  }
  return members;
}

/** `process.binding` looks a name up in a plain object, so an inherited getter receives that object. */
function listBindingNames() {
  const get = function () {
    return this;
  };
  Object.defineProperty(Object.prototype, "bindingTable", { get, configurable: true });
  const names = Object.keys(process.binding("bindingTable"));
  delete Object.prototype.bindingTable;
  return names;
}

const namespaces = {
  globalThis,
  Deno,
  "Deno.FsFile.prototype": Deno.FsFile.prototype,
  "Navigator.prototype": Navigator.prototype,
  "FileHandle.prototype": Object.getPrototypeOf(await open(".")),
  "DatabaseSync.prototype": Object.getPrototypeOf(DatabaseSync.prototype),
  process,
  "process.report": process.report,
};
for (const id of builtinModules) {
  const name = id.replace(/^node:/, "");
  if (name !== "process") namespaces[`node:${name}`] = process.getBuiltinModule(id);
}
for (const name of listBindingNames()) namespaces[`process.binding(${name})`] = process.binding(name);
const entries = Object.entries(namespaces).map(([name, namespace]) => [name, listMembers(namespace)]);
await Deno.writeTextFile("inventory.json", JSON.stringify(Object.fromEntries(entries)));
