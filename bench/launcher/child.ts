import type { Output } from "../harness/types.ts";
import { type ProcessOptions, runProcess } from "./run-process.ts";

export type Request = { id: number; launch: ProcessOptions };
export type Reply = { id: number; output: Output } | { id: number; error: unknown };

const sendReply = (message: Reply): void => void process.send?.(message);

process.on("message", ({ id, launch }: Request) => {
  runProcess(launch).then(
    (output) => sendReply({ id, output }),
    (error) => sendReply({ id, error }),
  );
});
