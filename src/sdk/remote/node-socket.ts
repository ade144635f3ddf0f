import type { Socket as TcpSocket } from "node:net";
import { isLoopback } from "../../core/host-patterns.ts";
import { MAX_FRAME_BYTES } from "../../core/websocket/frames.ts";
import type { Platform } from "./socket.ts";

export const platform: Platform = {
  getDefaultToken: () => process.env.PEDELEC_TOKEN || undefined,
  unref: (timer) => void timer.unref(),

  async connect(url, listener) {
    const { WebSocket } = await import("ws");
    let tcp: TcpSocket | undefined;
    let isReferenced = true;
    const setReferenced = (value: boolean): void => {
      isReferenced = value;
      if (isReferenced) tcp?.ref();
      else tcp?.unref();
    };
    const socket = new WebSocket(url, {
      maxPayload: MAX_FRAME_BYTES,
      perMessageDeflate: false,
      // Masking protects intermediary caches, which loopback does not have. ws skips the XOR for a zero mask.
      generateMask: isLoopback(new URL(url).hostname) ? (mask) => mask.fill(0) : undefined,
      finishRequest(request) {
        request.once("socket", (assigned) => {
          tcp = assigned;
          setReferenced(isReferenced);
        });
        request.end();
      },
    });
    socket.on("open", listener.onOpen);
    socket.on("message", (frame: Buffer) => listener.onFrame(frame));
    socket.on("unexpected-response", (_, { statusCode }) =>
      listener.onClose(`it responded with status ${statusCode}`, statusCode),
    );
    socket.on("error", (error: NodeJS.ErrnoException) => listener.onClose(error.message || `${error.code}`));
    socket.on("close", () => listener.onClose("the connection closed"));
    return { send: (frame) => socket.send(frame), setReferenced, close: () => socket.terminate() };
  },
};
