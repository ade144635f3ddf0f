/**
 * The internal state of Deno's `Request` and `Response`. No public API gives a request body's length, or makes a
 * response with a URL and immutable headers.
 */
import type { HeaderList, ResponseHead } from "../../fetch-wire.ts";
import { assign, createDictionary } from "../primordials.ts";
import { apply, getOwnPropertyDescriptor, getOwnPropertySymbols, type PropertyBag } from "../runtime.ts";

export interface InnerBody {
  streamOrStatic: ReadableStream<unknown> | { body: string | Uint8Array; consumed: boolean };
  /** `null` for a stream, which cannot be sent twice. */
  source: string | Uint8Array | Blob | null;
  length: number | null;
  cancel(reason: unknown): void;
}

export interface InnerRequest {
  method: string;
  headerList: HeaderList;
  body: InnerBody | null;
  redirectMode: RequestRedirect;
  clientRid: number | null;
  url(): string;
}

const globalObject = globalThis;
const symbolsByDescription = createDictionary<symbol>();

/** Returns a getter for a global's original value, which Deno loads on first use and a script can replace. */
export function captureGlobal<Name extends keyof typeof globalThis>(name: Name): () => (typeof globalThis)[Name] {
  let { get, value } = getOwnPropertyDescriptor(globalObject, name) as PropertyDescriptor;
  return () => {
    value ??= apply(get as () => unknown, globalObject, []);
    return value;
  };
}

const getResponseClass = captureGlobal("Response");
const getAbortSignalClass = captureGlobal("AbortSignal");

/** Returns the own symbol of `owner` that has `description`. */
export function findSymbol(owner: object, description: string): symbol {
  symbolsByDescription[description] ??= getOwnPropertySymbols(owner).find((key) => key.description === description);
  return symbolsByDescription[description] as symbol;
}

export function getInnerRequest(request: Request): InnerRequest {
  return (request as unknown as PropertyBag)[findSymbol(request, "request")] as InnerRequest;
}

/** Unlike an event listener, `step` runs before the script's listeners, and none of them can prevent it. */
export function addAbortStep(signal: AbortSignal, step: () => void): void {
  apply((signal as never)[findSymbol(getAbortSignalClass().prototype, "[[add]]")], signal, [step]);
}

export function createNetworkResponse(head: ResponseHead, urlList: string[], body: ReadableStream | null): Response {
  const response = new (getResponseClass())(body);
  const state = response as unknown as PropertyBag;
  assign(state[findSymbol(response, "response")] as object, {
    type: "basic",
    status: head.status,
    statusMessage: head.statusText,
    headerList: head.headers,
    bodyDecoded: head.isDecoded,
    urlList,
  });
  // Deno creates the `Headers` from the list when they are first read.
  state[findSymbol(response, "headers")] = null;
  state[findSymbol(response, "headers guard")] = "immutable";
  return response;
}
