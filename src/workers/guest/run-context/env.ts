/**
 * A run's environment variables. They exist only in JavaScript, so they cannot configure Deno, libc or the Sandbox.
 * `process.env` is a view of `Deno.env`.
 */
import { ALL_VARIABLES } from "../../wire.ts";
import { createDictionary, type Dictionary, exec, indexOf, NativeTypeError, stringifyJson } from "../primordials.ts";
import { loadBuiltin, nodeProcess, type PropertyBag } from "../runtime.ts";
import { guardMethod } from "../sandbox/guard.ts";

const { get: getProcessVariable, set: setProcessVariable, delete: deleteProcessVariable } = Deno.env;
/** A zone's name or a POSIX rule. libc would read any other value as a file's path. */
const TIME_ZONE = /^:?(?![/:])(?!.*\.\.)[\w+\-/<>,:.]*$/;

let runVariables = createDictionary<string>();
/** What the script has set, or with `undefined` deleted. A checkpoint may hold these, and never holds `runVariables`. */
export const assignedVariables: Dictionary<string> = createDictionary();
/** The names on whose absence the evaluated code in this checkpoint depends. */
const dependencies = createDictionary<true>();
let isRecordingDependencies = false;
/** Present once the process's `TZ` has been replaced. */
let hostTimeZone: { value: string | undefined } | undefined;

export function installEnv(): void {
  guardMethod(Deno.env, "get", (_original, _self, args) => getVariable(validateName(args[0])));
  guardMethod(Deno.env, "has", (_original, _self, args) => getVariable(validateName(args[0])) !== undefined);
  guardMethod(Deno.env, "toObject", getAllVariables);
  guardMethod(Deno.env, "delete", (_original, _self, args) => assignVariable(validateName(args[0]), undefined));
  guardMethod(Deno.env, "set", (_original, _self, args) => assignVariable(validateName(args[0]), `${args[1]}`));
  // The native function would write to the process's own environment.
  guardMethod(nodeProcess, "loadEnvFile", (_original, _self, args) => loadEnvFile(args[0]));
}

export function setRunVariables(variables: Dictionary<string>): void {
  runVariables = createDictionary(variables);
}

/** Makes `Date`, `Intl` and `Temporal` follow the current value of `TZ`, or the host's zone if there is none. */
export function applyTimeZone(): void {
  const requested = getVariable("TZ");
  if (requested === undefined && !hostTimeZone) return;
  hostTimeZone ??= { value: getProcessVariable("TZ") };
  const timeZone = requested !== undefined && exec(TIME_ZONE, requested) ? requested : hostTimeZone.value;
  if (timeZone === undefined) deleteProcessVariable("TZ");
  else setProcessVariable("TZ", timeZone);
}

export function getAllVariables(): Dictionary<string> {
  if (isRecordingDependencies) dependencies[ALL_VARIABLES] = true;
  const variables = createDictionary(runVariables);
  for (const name in assignedVariables) {
    if (assignedVariables[name] === undefined) delete variables[name];
    else variables[name] = assignedVariables[name];
  }
  return variables;
}

/** Calls `evaluate`, which runs code for a checkpoint, and records the variables that it reads. */
export function recordEnvDependencies(evaluate: () => void): void {
  // V8 reads the time zone internally, where that cannot be observed.
  dependencies.TZ = true;
  isRecordingDependencies = true;
  evaluate();
  isRecordingDependencies = false;
}

/** Returns each recorded name, preceded by "=", which no name contains. */
export function formatEnvDependencies(): string {
  let text = "";
  for (const name in dependencies) text += `=${name}`;
  return text;
}

/** Whether the evaluated code in this checkpoint could have gone differently with `variables`. */
export function dependsOnVariables(variables: Dictionary<string> | undefined): boolean {
  if (variables === undefined) return false;
  for (const name in createDictionary(variables)) if (dependencies[name] || dependencies[ALL_VARIABLES]) return true;
  return false;
}

function getVariable(name: string): string | undefined {
  if (name in assignedVariables) return assignedVariables[name];
  if (isRecordingDependencies) dependencies[name] = true;
  return runVariables[name];
}

function assignVariable(name: string, value: string | undefined): void {
  if (value !== undefined && indexOf(value, "\0") >= 0)
    throw new NativeTypeError(`Value contains invalid characters: ${stringifyJson(value)}`);
  assignedVariables[name] = value;
  if (name === "TZ") applyTimeZone();
}

/** The messages are Deno's. */
function validateName(value: unknown): string {
  const name = `${value}`;
  if (name === "") throw new NativeTypeError("Key is an empty string.");
  if (indexOf(name, "=") >= 0 || indexOf(name, "\0") >= 0)
    throw new NativeTypeError(`Key contains invalid characters: ${stringifyJson(name)}`);
  return name;
}

function loadEnvFile(path: unknown): void {
  const { readFileSync } = loadBuiltin("fs") as unknown as typeof import("node:fs");
  const { parseEnv } = loadBuiltin("util") as unknown as typeof import("node:util");
  const text = readFileSync((path ?? ".env") as string, "utf8");
  const variables = parseEnv(text.replace(/^\uFEFF/, "")) as PropertyBag;
  for (const name in variables) {
    if (getVariable(validateName(name)) === undefined) assignVariable(name, `${variables[name]}`);
  }
}
