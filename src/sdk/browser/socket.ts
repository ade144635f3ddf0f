import type { Platform } from "../remote/socket.ts";

export const platform: Platform = {
  getDefaultToken: () => undefined,
  unref() {},

  async connect(url, listener) {
    const socket = new WebSocket(url);
    socket.binaryType = "arraybuffer";
    socket.onopen = listener.onOpen;
    socket.onmessage = ({ data }) => listener.onFrame(new Uint8Array(data));
    // Browsers do not expose the cause of a WebSocket failure.
    socket.onclose = () => listener.onClose("the connection failed or closed");
    return { send: (frame) => socket.send(frame), setReferenced() {}, close: () => socket.close() };
  },
};
