/** The file functions that a peer's host provides. They are synchronous wherever the peer allows it. */
export interface HostFiles {
  readFile(path: string): string | Promise<string>;
  writeFile(path: string, text: string): void | Promise<void>;
}

/** The entry point of a program. `input` and the result of a call are JSON text; the result of a script is its stdout. */
export type GuestMain = (
  input: string,
  readFile: HostFiles["readFile"],
  writeFile: HostFiles["writeFile"],
) => string | Promise<string>;
