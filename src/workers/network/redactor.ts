/** A byte sequence to remove from a response, and its replacement. */
export interface Redaction {
  search: Buffer;
  replacement: Buffer;
}

/** A prefix of one or more of the sequences. */
interface State {
  readonly id: number;
  readonly length: number;
  /** A sequence that starts with this prefix. */
  readonly search: Buffer;
  /** The longest proper suffix that is also a state. The root has none. */
  readonly fallback: State | undefined;
  /** The longest sequence that this prefix ends with. */
  match: Redaction | undefined;
}

const NO_BYTES = Buffer.alloc(0);
const ROOT: State = { id: 0, length: 0, search: NO_BYTES, fallback: undefined, match: undefined };

/**
 * Replaces byte sequences in a stream, wherever its chunks are split. Overlapping matches get one replacement together.
 * A tenant chooses both the sequences and the input, so this is an Aho-Corasick automaton, which takes linear time.
 */
export class Redactor {
  /** By `state.id * 256 + byte`. */
  readonly #transitions = new Map<number, State>();
  readonly #isFirstByte = new Uint8Array(256);
  /** Its prefix is the end of the input so far, which is held back. */
  #state = ROOT;
  /** The matches that start in that prefix, by stream offset. None contains another. */
  readonly #pendingMatches: { start: number; end: number; replacement: Buffer }[] = [];
  #inputOffset = 0;
  #outputOffset = 0;

  constructor(redactions: readonly Redaction[]) {
    let cursors = redactions.map((redaction) => ({ redaction, state: ROOT }));
    // Breadth first, since a fallback is a shorter state.
    for (let length = 1; cursors.length > 0; length++) {
      for (const cursor of cursors) {
        const { search } = cursor.redaction;
        cursor.state = this.#addState(cursor.state, search);
        if (length === search.length) cursor.state.match = cursor.redaction;
      }
      cursors = cursors.filter(({ redaction }) => redaction.search.length > length);
    }
  }

  /** Returns the output that no later input can change. With `isFinal`, that is all of it. */
  push(chunk: Buffer, isFinal = false): Buffer {
    const chunkOffset = this.#inputOffset;
    const heldBytes = this.#state.search.subarray(0, this.#state.length);
    this.#scan(chunk);
    if (isFinal) this.#state = ROOT;
    const parts: Buffer[] = [];
    const copyUntil = (offset: number): void => {
      const [start, end] = [this.#outputOffset - chunkOffset, offset - chunkOffset];
      if (start >= end) return;
      if (start < 0) parts.push(heldBytes.subarray(start, end < 0 ? end : undefined));
      if (end > 0) parts.push(chunk.subarray(Math.max(0, start), end));
      this.#outputOffset = offset;
    };
    const heldOffset = this.#inputOffset - this.#state.length;
    const heldIndex = this.#pendingMatches.findIndex(({ start }) => start >= heldOffset);
    for (const { start, end, replacement } of this.#pendingMatches.splice(0, heldIndex < 0 ? Infinity : heldIndex)) {
      copyUntil(start);
      if (start === this.#outputOffset) parts.push(replacement);
      this.#outputOffset = end;
    }
    copyUntil(heldOffset);
    return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts);
  }

  flush(): Buffer {
    return this.push(NO_BYTES, true);
  }

  #scan(chunk: Buffer): void {
    const matches = this.#pendingMatches;
    let state = this.#state;
    for (let index = 0; index < chunk.length; index++) {
      const byte = chunk[index] as number;
      if (state === ROOT && !this.#isFirstByte[byte]) continue;
      state = this.#advance(state, byte);
      if (!state.match) continue;
      const end = this.#inputOffset + index + 1;
      const start = end - state.match.search.length;
      while ((matches.at(-1)?.start ?? -1) >= start) matches.pop();
      matches.push({ start, end, replacement: state.match.replacement });
    }
    this.#state = state;
    this.#inputOffset += chunk.length;
  }

  #advance(start: State | undefined, byte: number): State {
    for (let state = start; state; state = state.fallback) {
      const next = this.#transitions.get(state.id * 256 + byte);
      if (next) return next;
    }
    return ROOT;
  }

  #addState(parent: State, search: Buffer): State {
    const byte = search[parent.length] as number;
    if (parent === ROOT) this.#isFirstByte[byte] = 1;
    return this.#transitions.getOrInsertComputed(parent.id * 256 + byte, () => {
      const fallback = this.#advance(parent.fallback, byte);
      return { id: this.#transitions.size + 1, length: parent.length + 1, search, fallback, match: fallback.match };
    });
  }
}
