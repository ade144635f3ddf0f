import { unescape as decodePercentEscapes } from "node:querystring";
import { getDestination } from "../../core/host-patterns.ts";
import type { HeaderList, OpenCommand } from "../fetch-wire.ts";
import type { DestinationPolicy } from "./destination-policy.ts";
import { FetchError } from "./errors.ts";
import { loadLibraries } from "./libraries.ts";
import { Redactor } from "./redactor.ts";
import type { SecretSet } from "./secrets.ts";

/** An authorized request, with its secrets substituted. */
export interface OutgoingRequest {
  url: URL;
  headers: HeaderList;
  decodesResponse: boolean;
  /** Present if the host is one of a secret's. */
  redactor: Redactor | undefined;
}

/** For the URL and the JSON of the headers together. */
const MAX_HEAD_LENGTH = 2 ** 17;
const FORBIDDEN_METHOD = /^(?:CONNECT|TRACE|TRACK)$/i;
/** The URL determines `Host`, so a script cannot address another site behind an allowed one. The rest are undici's. */
const MANAGED_HEADER = /^(?:host|content-length|connection|keep-alive|transfer-encoding|upgrade|expect)$/i;

/** Validates and authorizes an untrusted `command`. Throws the error that the script is to see. */
export function prepareRequest(command: OpenCommand, policy: DestinationPolicy, secrets: SecretSet): OutgoingRequest {
  if (command.url.length + command.headers.length > MAX_HEAD_LENGTH)
    throw new FetchError("request", `A request's URL and headers exceed the limit of ${MAX_HEAD_LENGTH} bytes`);
  const url = new URL(command.url);
  if (!/^https?:$/.test(url.protocol) || FORBIDDEN_METHOD.test(command.method))
    throw new FetchError("request", "The request's scheme or method is not supported");
  policy.assertHostAllowed(getDestination(url));
  if (loadLibraries().blockedPorts.has(url.port))
    throw new FetchError("request", `Fetch failed: Requests to port ${url.port} are blocked`);

  const headers = (JSON.parse(command.headers) as HeaderList)
    .map(([name, value]): HeaderList[number] => [`${name}`, `${value}`])
    .filter(([name]) => !MANAGED_HEADER.test(name));
  if ((url.username || url.password) && getHeader(headers, "authorization") === undefined) {
    const credentials = Buffer.from(decodePercentEscapes(`${url.username}:${url.password}`));
    headers.push(["authorization", `Basic ${credentials.toString("base64")}`]);
  }
  const isRangeRequest = getHeader(headers, "range") !== undefined;
  const acceptEncoding = getHeader(headers, "accept-encoding");
  if (acceptEncoding === undefined) headers.push(["accept-encoding", isRangeRequest ? "identity" : "gzip,br"]);
  if (command.hasBodyStream && Number.isSafeInteger(command.contentLength))
    headers.push(["content-length", `${command.contentLength}`]);

  const redactions = secrets.getRedactions(url);
  if (!command.isCrossOrigin) redactions.push(...secrets.substituteHeaders(url, headers));
  const decodesResponse = !isRangeRequest && acceptEncoding?.toLowerCase() !== "identity";
  if (redactions.length === 0) return { url, headers, decodesResponse, redactor: undefined };
  // A response must be readable to be redacted.
  for (const header of headers)
    if (header[0].toLowerCase() === "accept-encoding") header[1] = decodesResponse ? "gzip,br" : "identity";
  return { url, headers, decodesResponse, redactor: new Redactor(redactions) };
}

/** `name` is in lower case. */
export function getHeader(headers: HeaderList, name: string): string | undefined {
  return headers.find((header) => header[0].toLowerCase() === name)?.[1];
}
