/** What distinguishes runs in the same memory: its process ID, main module, arguments and clock origin. */
import { interceptMethod, redefineProperty } from "./intercept.ts";
import { apply, isObject, nodeProcess } from "./runtime.ts";

const { argv } = nodeProcess;
const clock = performance;
const { now } = Performance.prototype;
const processStartTime = clock.timeOrigin;
let processId = Deno.pid;
let mainUrl = "";
let runArguments: readonly string[] = [];
let clockOrigin = 0;
let onRunInputRead: (() => void) | undefined;

/** Has `listener` called whenever code reads a value that is in memory and differs between runs. */
export function observeRunInputs(listener: () => void): void {
  onRunInputRead = listener;
}

export function reportRunInputRead(): void {
  onRunInputRead?.();
}

export function setProcessId(pid: number): void {
  processId = pid;
}

export function setMainModule(url: string, path: string, args: readonly string[]): void {
  mainUrl = url;
  runArguments = args;
  argv.length = 1;
  argv[1] = path;
  for (let index = 0; index < args.length; index++) argv[index + 2] = args[index] as string;
}

/** Milliseconds since the process started, whatever a script has done to `performance`. */
export function getProcessTime(): number {
  return apply(now, clock, []);
}

/** Makes `performance`, and with it `process.uptime` and `hrtime`, count from now. */
export function resetClockOrigin(): void {
  clockOrigin = getProcessTime();
}

export function installRunIdentity(): void {
  defineRunInput(Deno, "pid", () => processId);
  defineRunInput(nodeProcess, "pid", () => processId);
  defineRunInput(Deno, "mainModule", () => mainUrl);
  defineRunInput(Deno, "args", () => runArguments);
  const { prototype } = Performance;
  const getElapsedMs = (): number => getProcessTime() - clockOrigin;
  defineRunInput(prototype, "timeOrigin", () => processStartTime + clockOrigin);
  interceptMethod(prototype, "now", (original, self) => (apply(original, self, []) as number) - clockOrigin);
  interceptMethod(prototype, "mark", (original, self, args) => {
    if (args.length > 0) args[1] = { startTime: getElapsedMs(), ...(args[1] as object) };
    return apply(original, self, args);
  });
  interceptMethod(prototype, "measure", (original, self, args) => {
    const options = isObject(args[1]) ? args[1] : { start: args[1] };
    if (args.length === 0 || args[2] !== undefined || "end" in options || "duration" in options) {
      return apply(original, self, args);
    }
    return apply(original, self, [args[0], { ...options, start: options.start ?? 0, end: getElapsedMs() }]);
  });
}

function defineRunInput(target: object, name: string, getValue: () => unknown): void {
  redefineProperty(target, name, {
    get() {
      reportRunInputRead();
      return getValue();
    },
  });
}
