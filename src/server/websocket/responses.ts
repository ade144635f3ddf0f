import type { ByteLease } from "../../core/byte-budget.ts";
import { MIB } from "../../core/limits.ts";
import type { OutputStream } from "../../core/run.ts";
import type { ServerMessage } from "../../core/websocket/messages.ts";
import { type Outbox, serializeError } from "./outbox.ts";

export type ResponseMessage = Extract<ServerMessage, { type: "result" | "error" }>;
type Output = Record<OutputStream, string>;

/** In characters. JSON escaping can take six bytes for each, and the message must also fit a `call`'s value. */
const MAX_INLINE_OUTPUT_LENGTH = 16 * MIB;
const CHUNK_LENGTH = MIB;
const EMPTY_OUTPUT: Output = { stdout: "", stderr: "" };

/** Output that might exceed the message size limit is sent first, in chunks and with backpressure. */
export function sendResponse(outbox: Outbox, response: ResponseMessage, createLease: () => ByteLease): void {
  const output = response.type === "result" ? response.value : response.error.details;
  if (!isOversizedOutput(output)) {
    outbox.send(response);
    return;
  }
  const lease = createLease();
  void sendChunkedResponse(outbox, response, output, lease)
    .catch((error: unknown) => outbox.send({ type: "error", id: response.id, error: serializeError(error) }))
    .finally(() => lease.release());
}

function isOversizedOutput(value: unknown): value is Output {
  const { stdout, stderr } = (value ?? {}) as Partial<Output>;
  return (
    typeof stdout === "string" && typeof stderr === "string" && stdout.length + stderr.length > MAX_INLINE_OUTPUT_LENGTH
  );
}

async function sendChunkedResponse(
  outbox: Outbox,
  response: ResponseMessage,
  output: Output,
  lease: ByteLease,
): Promise<void> {
  lease.assertReplyFits(output.stdout.length + output.stderr.length);
  lease.setUnsentBytes(output.stdout.length + output.stderr.length);
  for (const stream of ["stdout", "stderr"] as const) {
    for (let offset = 0; offset < output[stream].length; offset += CHUNK_LENGTH) {
      await outbox.waitForDrain();
      outbox.send({
        type: "piece",
        id: response.id,
        stream,
        text: output[stream].slice(offset, offset + CHUNK_LENGTH),
      });
    }
  }
  lease.release();
  const withoutOutput = { ...output, ...EMPTY_OUTPUT };
  outbox.send(
    response.type === "result"
      ? { ...response, value: withoutOutput }
      : { ...response, error: { ...response.error, details: withoutOutput } },
  );
}
