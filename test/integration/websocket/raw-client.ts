import { once } from "node:events";
import { expect, onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { FrameReader, FrameWriter } from "../../../src/core/websocket/frames.ts";
import { SOCKET_PATH, SOCKET_VERSION } from "../../../src/core/websocket/messages.ts";
import type { Served } from "../../support/served.ts";

export function encodeFrames(...messages): Uint8Array[] {
  const frames = [];
  const writer = new FrameWriter(
    (frame) => frames.push(frame),
    () => {},
  );
  for (const message of messages) writer.send(message);
  writer.flush();
  return frames;
}

/** A batch with arbitrary content, whose header may declare wrong lengths. */
export function createRawBatch(json: string | Buffer, jsonBytes = Buffer.byteLength(json), extraBytes = 0): Buffer {
  const header = Buffer.alloc(8);
  header.writeUInt32BE(jsonBytes, 0);
  header.writeUInt32BE(extraBytes, 4);
  return Buffer.concat([header, Buffer.from(json)]);
}

/** Opens a WebSocket without the SDK, and sends no handshake. */
export async function connectRaw({ url }: Served) {
  const socket = new WebSocket(url + SOCKET_PATH);
  onTestFinished(() => socket.terminate());
  const reader = new FrameReader();
  const received = [];
  socket.on("message", (frame: Buffer) => received.push(...reader.read(frame)));
  const closed = new Promise<number>((resolve) => socket.on("close", resolve));
  await once(socket, "open");
  const send = (...messages) => {
    for (const frame of encodeFrames(...messages)) socket.send(frame);
  };
  return { socket, received, closed, send };
}

export async function connectAuthenticated(server: Served) {
  const raw = await connectRaw(server);
  raw.send({ type: "hello", version: SOCKET_VERSION, token: server.token });
  await expect.poll(() => raw.received).toContainEqual({ type: "ready" });
  return raw;
}
