/** `fetch` for `http:` and `https:` URLs. The host checks each request, so redirects can be followed here. */
import { type HeaderList, NULL_BODY_STATUSES, type ResponseHead } from "../../fetch-wire.ts";
import { exec, includes, NativeTypeError, stringifyJson, toLowerCase } from "../primordials.ts";
import { reportRunInputRead } from "../run-identity.ts";
import { addAbortStep, createNetworkResponse, getInnerRequest, type InnerRequest } from "./deno-internals.ts";
import { Exchange } from "./exchange.ts";
import type { FetchTransport } from "./transport.ts";

const { NotCapable } = Deno.errors;
const { captureStackTrace } = Error;
const NativeUrl = URL;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 20;
const BODY_HEADER = /^content-(?:encoding|language|location|type)$/i;
const CREDENTIAL_HEADER = /^(?:authorization|proxy-authorization|cookie)$/i;
const DEFAULT_HEADERS: HeaderList = [
  ["accept", "*/*"],
  ["accept-language", "*"],
  ["user-agent", `Deno/${Deno.version.deno}`],
];

let transport: FetchTransport | undefined;
let latestExchangeId = 0;

/** Exchange IDs count from `baseId`, which must be far from every other thread's. */
export function setFetchTransport(threadTransport: FetchTransport, baseId: number): void {
  transport = threadTransport;
  latestExchangeId = baseId;
}

/** Returns `undefined` if the run has no `allowNet`. That differs between runs, so no checkpoint may depend on it. */
export function getFetchTransport(): FetchTransport | undefined {
  reportRunInputRead();
  return transport?.isEnabled ? transport : undefined;
}

export async function fetchThroughHost(hostTransport: FetchTransport, request: Request): Promise<Response> {
  const inner = getInnerRequest(request);
  const { signal } = request;
  if (signal.aborted) {
    inner.body?.cancel(signal.reason);
    throw signal.reason;
  }
  if (inner.clientRid !== null) throw new NotCapable("The Sandbox's fetch does not support the client option");
  for (const header of DEFAULT_HEADERS)
    if (findHeader(inner.headerList, header[0]) === undefined) inner.headerList.push(header);
  let exchange: Exchange | undefined;
  addAbortStep(signal, () => exchange?.abort(signal.reason));
  const urls = [inner.url()];
  for (let isCrossOrigin = false; ;) {
    const url = urls[urls.length - 1] as string;
    const { method, headerList, body } = inner;
    const head = { id: ++latestExchangeId, method, url, headers: stringifyJson(headerList), isCrossOrigin };
    exchange = new Exchange(hostTransport, head, body);
    let response: ResponseHead;
    try {
      response = await exchange.head;
    } catch (error) {
      // Only here does the stack include the script's `await`.
      if (!signal.aborted) captureStackTrace(error as Error);
      throw error;
    }
    if (signal.aborted) throw signal.reason;
    const location = findHeader(response.headers, "location");
    const mode = includes(REDIRECT_STATUSES, response.status) ? inner.redirectMode : "manual";
    const hasBody = mode === "manual" && method !== "HEAD" && !includes(NULL_BODY_STATUSES, response.status);
    if (hasBody) return createNetworkResponse(response, urls, exchange.createBodyStream());
    exchange.abort(undefined);
    if (mode === "error") throw createRedirectError("Encountered redirect while redirect mode is set to 'error'");
    if (mode === "manual" || location === undefined) return createNetworkResponse(response, urls, null);
    const source = new NativeUrl(url);
    const target = new NativeUrl(location, url);
    if (target.hash === "") target.hash = source.hash;
    if (!isHttpUrl(target.href)) throw createRedirectError("Can not redirect to a non HTTP(s) url");
    if (urls.length > MAX_REDIRECTS)
      throw createRedirectError(`Maximum number of redirects (${MAX_REDIRECTS}) reached`);
    isCrossOrigin ||= target.origin !== source.origin;
    prepareRedirect(inner, response.status, isCrossOrigin);
    urls.push(target.href);
  }
}

export function isHttpUrl(url: string): boolean {
  return exec(/^https?:/, url) !== null;
}

function prepareRedirect(request: InnerRequest, status: number, isCrossOrigin: boolean): void {
  const { method } = request;
  if (status !== 303 && request.body?.source === null)
    throw createRedirectError("Can not redeliver a streaming request body after a redirect");
  if (status === 303 ? method !== "GET" && method !== "HEAD" : status <= 302 && method === "POST") {
    request.method = "GET";
    request.body = null;
    removeHeaders(request, BODY_HEADER);
  }
  if (isCrossOrigin) removeHeaders(request, CREDENTIAL_HEADER);
  const { body } = request;
  if (body && !("consumed" in body.streamOrStatic)) body.streamOrStatic = (body.source as Blob).stream();
}

function findHeader(headers: HeaderList, name: string): string | undefined {
  return headers.find((header) => toLowerCase(header[0]) === name)?.[1];
}

function removeHeaders(request: InnerRequest, namePattern: RegExp): void {
  request.headerList = request.headerList.filter((header) => !exec(namePattern, header[0]));
}

function createRedirectError(reason: string): Error {
  return new NativeTypeError(`Fetch failed: ${reason}`);
}
