import { randomBytes } from "node:crypto";
import type { InFlightRun } from "../in-flight-run.ts";
import { appendStderrTail } from "../process/exit-errors.ts";
import type { SpawnedProcess } from "../process/guest-process.ts";
import { Flag, MARKER_BYTES, type UsageReport } from "../wire.ts";
import { OutputDemultiplexer } from "./output-demultiplexer.ts";

export interface OutputEvents {
  onDelimiter(): void;
  /** `run` is the one whose end the report marks, if any. */
  onUsageReport(report: UsageReport, run: InFlightRun | undefined): void;
  /** A delimiter has an unexpected sequence number, or stdout has data while no run is in flight. */
  onProtocolError(): void;
}

/** Routes a worker's stdout and stderr to the runs that produced them. */
export class OutputRouter {
  /** UTF-8 never contains 0xFF, so text is never buffered as the possible prefix of a delimiter. */
  readonly marker: Buffer = randomBytes(MARKER_BYTES).fill(0xff, 0, 1);
  /** The value in the latest delimiter. */
  retainedMb = 0;
  readonly #demultiplexers: OutputDemultiplexer[];
  #stderrTail: Buffer = Buffer.alloc(0);

  /** `runs` is the worker's live array of in-flight runs. */
  constructor(guest: SpawnedProcess, runs: readonly InFlightRun[], events: OutputEvents) {
    this.#demultiplexers = (["stdout", "stderr"] as const).map((stream) => {
      const findOwner = (): InFlightRun | undefined => runs.find((run) => !run.delimiters[stream]);
      const demultiplexer = new OutputDemultiplexer(this.marker, {
        onData: (bytes) => {
          const owner = findOwner();
          if (stream === "stderr") this.#stderrTail = appendStderrTail(this.#stderrTail, bytes);
          if (owner) owner.write(stream, bytes, guest[stream]);
          // Deno may report a startup failure on stderr before any run is sent.
          else if (stream === "stdout") events.onProtocolError();
        },
        onDelimiter: (delimiter) => {
          if (delimiter.flags & Flag.Baseline) return events.onUsageReport(delimiter, undefined);
          const owner = findOwner();
          if (owner?.sequence !== delimiter.sequence) return events.onProtocolError();
          if (delimiter.flags & Flag.Provisional) return owner.recordProvisionalEnd(delimiter);
          if (stream === "stdout") events.onUsageReport(delimiter, owner);
          if (delimiter.flags & Flag.Exiting) return;
          owner.delimiters[stream] = delimiter;
          this.retainedMb = delimiter.retainedMb;
          if (stream === "stderr") this.#stderrTail = this.#stderrTail.subarray(0, 0);
          events.onDelimiter();
        },
      });
      guest[stream].on("data", (chunk: Buffer) => demultiplexer.push(chunk));
      return demultiplexer;
    });
  }

  /** Ends both streams, and returns the tail of stderr since the latest delimiter. */
  end(): string {
    for (const demultiplexer of this.#demultiplexers) demultiplexer.end();
    return this.#stderrTail.toString();
  }
}
