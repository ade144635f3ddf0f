import type { Writable } from "node:stream";
import type { FetchMessage } from "../fetch-wire.ts";
import type { InFlightRun } from "../in-flight-run.ts";
import { type NetworkSettings, RunNetwork } from "./run-network.ts";

/** Routes one worker's `fetch` commands to the runs that they belong to. */
export class FetchCommands {
  readonly #socket: Writable;
  readonly #runs: readonly InFlightRun[];
  readonly #settings: NetworkSettings;

  /** `runs` is the worker's live array of in-flight runs. */
  constructor(socket: Writable, runs: readonly InFlightRun[], settings: NetworkSettings) {
    this.#socket = socket;
    this.#runs = runs;
    this.#settings = settings;
  }

  /** Returns false if the message violates the protocol. */
  accept({ token, command }: FetchMessage): boolean {
    if (typeof token !== "string") return false;
    const run = this.#runs.find(({ fetchToken }) => fetchToken === token);
    // A run's delimiters can arrive before its last commands.
    if (!run) return true;
    if (!run.network) {
      // They can also arrive after the next run's first command, whose frames must not be mixed with older ones.
      for (const other of this.#runs) other.network?.close();
      run.network = new RunNetwork(run.task.job, token, this.#socket, this.#settings);
    }
    return run.network.handleCommand(command);
  }
}
