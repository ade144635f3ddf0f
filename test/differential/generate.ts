import type { Case } from "./case.ts";

/** An expression for an object that outlives a run, and one of its methods. */
const TARGETS: [expression: string, method: string][] = [
  ["globalThis", "btoa"],
  ["Math", "hypot"],
  ["Reflect", "has"],
  ["Object.prototype", "toLocaleString"],
  ["[].constructor.prototype", "copyWithin"],
  ["''.constructor", "raw"],
  ["(() => {}).constructor.prototype", "toString"],
  ["(async () => {})().constructor", "any"],
  ["/x/.constructor.prototype", "compile"],
  ["Object.getPrototypeOf(Int8Array).prototype", "reverse"],
  ["Object.getPrototypeOf(new Map().keys())", "next"],
  ["Object.getPrototypeOf('a'.matchAll(/a/g))", "next"],
  ["Object.getPrototypeOf([].values().map(String))", "next"],
  ["Object.getPrototypeOf(function* () {}).prototype", "throw"],
  ["Object.getPrototypeOf(new URLSearchParams().keys())", "next"],
  ["new URL('file:///').searchParams.constructor.prototype", "sort"],
  ["globalThis['Weak' + 'Set'].prototype", "delete"],
  ["Function('return this')().Headers.prototype", "append"],
  ["Intl.Collator.prototype", "resolvedOptions"],
  ["WebAssembly", "validate"],
  ["console", "table"],
  ["crypto.subtle.constructor.prototype", "digest"],
  ["Deno", "truncate"],
  ["Deno.FsFile.prototype", "seek"],
  ["process", "hrtime"],
  ["process.stdout", "cork"],
  ["Buffer.prototype", "swap16"],
  ["(await import('node:path')).default", "extname"],
  ["(await import('node:fs')).promises", "truncate"],
  ["(await import('node:util')).types", "isDate"],
  ["(await import('node:events')).default.prototype", "eventNames"],
  ["(await import('node:crypto')).createHash('md5').constructor.prototype", "copy"],
  ["process.getBuiltinModule('node:assert')", "ifError"],
];

/** Statements that mutate the object `t`, or its method `k`. */
const MUTATIONS = [
  "t.leak = 1",
  "t[Symbol.for('leak')] = 1",
  "t[7] = 1",
  "({ a: t.leak } = { a: 1 })",
  "Object.assign(t, { leak: 1 })",
  "Object.defineProperty(t, 'leak', { value: 1 })",
  "Object.defineProperties(t, { leak: { get: () => 1, configurable: true } })",
  "Reflect.set({}, Symbol.for('leak'), 1, t)",
  "Object.prototype.__defineGetter__.call(t, 'leak', () => 1)",
  "Object.defineProperty(new Proxy(t, {}), 'leak', { value: 1 })",
  "new (class extends (function () { return t; }) { leak = 1; })()",
  "Error.captureStackTrace(t)",
  "t[k] = function replaced() {}",
  "t[k] = new Proxy(t[k], { get: (f, p) => (p === 'leak' ? 1 : f[p]) })",
  "t[k].leak = 1",
  "delete t[k]",
  "delete t[k].name",
  "Reflect.defineProperty(t, k, { writable: false })",
  "Object.freeze(t[k])",
  "Object.seal(t)",
  "Object.preventExtensions(t)",
  "Object.setPrototypeOf(t, Object.create(Object.getPrototypeOf(t), { leak: { value: 1 } }))",
  "Reflect.setPrototypeOf(t[k], null)",
];

/** Prints a value that each mutation changes. */
const PROBE = `const d = Object.getOwnPropertyDescriptor(t, k), f = t[k];
console.log(t.leak, t[Symbol.for("leak")], t[7], Object.hasOwn(t, "stack"), Object.isExtensible(t));
console.log(d?.writable, d?.enumerable, d?.configurable, typeof f, f?.name === "replaced", f?.leak);
console.log(f && [Object.hasOwn(f, "name"), Object.isFrozen(f), Object.getPrototypeOf(f) === null]);`;

/** How the mutation and the probe are executed. The code is also in the Workspace as `file`. */
const EXECUTION_CONTEXTS: Record<string, (code: string, file: string) => string> = {
  directly: (code) => code,
  "in a timer": (code) => `setTimeout(async () => { ${code} });`,
  "in an import": (_, file) => `import "./${file}";`,
  "in a dynamic import": (_, file) => `await import("./" + ${JSON.stringify(file)});`,
  "in eval": (code) => `await (0, eval)(${JSON.stringify(`(async () => { ${code} })()`)});`,
};

/** Cases that mutate a shared object in one run and probe it in the next. The same seed gives the same cases. */
export function generateLeaks(seed: number, caseCount: number): Case[] {
  const pick = createPicker(seed);
  return Array.from({ length: caseCount }, () => {
    const [target, method] = pick(TARGETS);
    const mutation = pick(MUTATIONS);
    const [mutationContext, wrapMutation] = pick(Object.entries(EXECUTION_CONTEXTS));
    const [probeContext, wrapProbe] = pick(Object.entries(EXECUTION_CONTEXTS));
    const declarations = `const t = ${target}, k = "${method}";`;
    const mutationScript = `${declarations} try { ${mutation}; } catch (e) { console.log(e.name); }`;
    const probeScript = `${declarations} ${PROBE}`;
    return {
      name: `${mutation} on ${target} ${mutationContext}, probed ${probeContext}`,
      files: { "mutation.js": mutationScript, "probe.js": probeScript },
      runs: [wrapMutation(mutationScript, "mutation.js"), wrapProbe(probeScript, "probe.js")],
    };
  });
}

function createPicker(seed: number) {
  let state = seed >>> 0;
  return <T>(choices: T[]): T => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return choices[Math.floor((state / 2 ** 32) * choices.length)] as T;
  };
}
