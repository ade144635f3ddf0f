/** The platform-independent part of a WebSocket. `#socket` resolves to the Node.js or the browser implementation. */
export interface Socket {
  send(frame: Uint8Array<ArrayBuffer>): void;
  /** Sets whether the socket keeps the event loop alive. */
  setReferenced(isReferenced: boolean): void;
  close(): void;
}

export interface SocketListener {
  onOpen(): void;
  onFrame(frame: Uint8Array): void;
  /** `status` is the HTTP status of a rejected upgrade. May be called more than once. */
  onClose(reason: string, status?: number): void;
}

export interface Platform {
  getDefaultToken(): string | undefined;
  /** `listener` is not called before the promise resolves. */
  connect(url: string, listener: SocketListener): Promise<Socket>;
  /** Stops `timer` from keeping the event loop alive. */
  unref(timer: ReturnType<typeof setTimeout>): void;
}
