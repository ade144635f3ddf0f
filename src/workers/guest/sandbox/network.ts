/** Guards the calls with which Deno would use the network without checking the `net` permission. */
import { adaptPropertyLazily, type Callable } from "../intercept.ts";
import { isObject, nodeProcess, type PropertyBag } from "../runtime.ts";
import { guardBefore, guardMethod } from "./guard.ts";

const { NotCapable } = Deno.errors;
const toNumber = Number;
const SIGUSR1 = Deno.build.os === "linux" ? 10 : 30;

/** A process may signal itself without a permission, and on SIGUSR1 Deno opens the inspector's port. */
export function guardDebugSignal(): void {
  const validateSignal = (args: unknown[]): void => {
    const signal = args.length > 1 ? args[1] : 0;
    if (signal === "SIGUSR1" || isObject(signal) || (toNumber(signal) | 0) === SIGUSR1) {
      throw new NotCapable("Requires net access to send SIGUSR1, which would start a debugger");
    }
  };
  adaptPropertyLazily<Callable>(Deno, "kill", (kill) => {
    const guarded = { kill };
    guardBefore(guarded, "kill", validateSignal);
    return guarded.kill;
  });
  guardBefore(nodeProcess, "_kill", validateSignal);
}

/** Deno checks `bind`, but a handle that listens without binding gets an ephemeral port on every interface. */
export function guardTcpListen(): void {
  guardMethod(getHandleBinding("TCP").TCP?.prototype, "listen", () => {
    throw new NotCapable("Requires net access to listen");
  });
}

/** Deno resolves the `host` argument of `inspector.open` through DNS before it checks the permission. */
export function guardInspector(inspector: PropertyBag): void {
  guardMethod(inspector, "open", () => {
    throw new NotCapable("Requires net access to open the inspector");
  });
}

/** Returns the `process.binding` module that exports a native handle class, such as "TCP". */
export function getHandleBinding(className: string): Record<string, Callable> {
  const { binding } = nodeProcess as unknown as { binding(name: string): Record<string, Callable> };
  return binding(`${className.toLowerCase()}_wrap`);
}
