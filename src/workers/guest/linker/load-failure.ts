import { formatModuleFrame, formatPosition, type SourcePosition } from "../errors/positions.ts";
import { defineDataProperty, NativeSyntaxError, NativeTypeError } from "../primordials.ts";

/** Deno's message depends on what finds the failure: its module graph, its parser, V8, or its attribute validation. */
type FailureKind = "graph" | "parse" | "syntax" | "attribute";

/** Why a module cannot be loaded. It is printed for a static import, and converted to an error for a dynamic one. */
export class LoadFailure {
  readonly #kind: FailureKind;
  readonly message: string;
  position: SourcePosition | undefined;

  constructor(kind: FailureKind, message: string, position?: SourcePosition) {
    this.#kind = kind;
    this.message = message;
    this.position = position;
  }

  /** Unlike `instanceof`, this calls nothing that a script can define. */
  static isInstance(value: unknown): value is LoadFailure {
    return typeof value === "object" && value !== null && #kind in value;
  }

  /** Whether the position to report is that of the import, rather than one in the imported module. */
  get isAtImportSite(): boolean {
    return this.#kind === "graph" || this.#kind === "attribute";
  }

  /** Returns what Deno prints after `error: `. */
  toString(): string {
    const { message, position } = this;
    if (this.#kind === "syntax") return `Uncaught SyntaxError: ${message}${formatModuleFrame(position)}`;
    const prefix = this.#kind === "attribute" ? "Uncaught TypeError: " : this.#kind === "parse" ? "SyntaxError: " : "";
    return `${prefix}${message}${position ? `\n    at ${formatPosition(position)}` : ""}`;
  }

  /** Returns the error with which a dynamic import rejects. */
  toImportError(): Error {
    if (this.#kind === "syntax") return this.toError();
    if (this.#kind === "attribute") return new NativeTypeError(this.message);
    const error = new NativeTypeError(this.toString());
    defineDataProperty(error, "code", "ERR_MODULE_NOT_FOUND");
    return error;
  }

  /** Returns the error that a failed `call` or thread reports. */
  toError(): Error {
    if (this.isAtImportSite) return this.toImportError();
    return new NativeSyntaxError(`${this.message}${this.position ? ` at ${formatPosition(this.position)}` : ""}`);
  }
}
