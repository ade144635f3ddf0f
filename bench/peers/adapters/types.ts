import type { Files } from "../../support/temp-directory.ts";

export interface PeerOptions {
  workspace: string;
  /** The initial contents of `workspace`. */
  files: Files;
  isReused: boolean;
  /** The program that every call runs. Undefined if each request is a different script. */
  bundle?: string;
  /** A valid input of `bundle`, as JSON text. */
  sampleInput?: string;
}

export interface PeerRunner extends AsyncDisposable {
  /** `request` is the input of `bundle` as JSON text or, if there is no `bundle`, a TypeScript script. */
  run(request: string): Promise<string>;
}

export type OpenPeer = (options: PeerOptions) => Promise<PeerRunner>;
