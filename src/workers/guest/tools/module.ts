import type { JobMessage } from "../../wire.ts";
import type { Channel } from "../channel.ts";
import { createSyntheticModule, type Module } from "../linker/vm.ts";
import { createDictionary } from "../primordials.ts";
import { reportRunInputRead } from "../run-identity.ts";
import { setPrototypeOf } from "../runtime.ts";
import { type CallTool, createToolError, ToolClient } from "./client.ts";
import { defineToolFunctions } from "./functions.ts";

export const TOOLS_URL = "pedelec:tools";

const NativeProxy = Proxy;

/** Provides `pedelec:tools`, and attributes its calls to the current run. */
export class ToolBridge {
  hasTools = false;
  wasCalled = false;
  readonly #client: ToolClient;
  #sequence = 0;
  #toolNames: readonly string[] | undefined;

  constructor(channel: Channel) {
    this.#client = new ToolClient((call) => channel.post({ ...call, sequence: this.#sequence }));
  }

  startRun({ sequence, toolNames }: JobMessage): void {
    this.#sequence = sequence;
    this.#toolNames = toolNames;
    this.wasCalled = false;
  }

  hasOpenCalls(): boolean {
    return this.#client.openCallCount > 0;
  }

  createModule(): Module {
    const callTool: CallTool = async (name, args) => {
      reportRunInputRead();
      if (!this.hasTools) throw createToolError("TOOL_NOT_FOUND", "The run was started without options.tools.");
      this.wasCalled = true;
      return await this.#client.call(name, args);
    };
    return createSyntheticModule(["callTool", "tools"], () => ({ callTool, tools: this.#createToolsObject(callTool) }));
  }

  /**
   * A checkpoint can hold this object, so it stays empty until a run first uses it. Every operation on a proxy looks up
   * its trap, which is how that use is observed. The lookup finds none, so the operation reaches `functions`.
   */
  #createToolsObject(callTool: CallTool): object {
    const functions = createDictionary();
    let isPopulated = false;
    const populate = (): undefined => {
      reportRunInputRead();
      if (isPopulated) return;
      isPopulated = true;
      setPrototypeOf(functions, null);
      defineToolFunctions(functions, this.#toolNames ?? [], callTool);
    };
    const observer = new NativeProxy({}, createDictionary({ get: populate }));
    // `console.log` unwraps a proxy without calling its traps, but then looks up symbols on the prototype chain.
    setPrototypeOf(functions, new NativeProxy(createDictionary(), observer));
    return new NativeProxy(functions, observer);
  }
}
