import {
  getDestination,
  type HostPattern,
  isLoopback,
  matchesDestination,
  parseHostPatterns,
} from "../../core/host-patterns.ts";
import type { Secret } from "../../core/run.ts";
import { createPlaceholder, PLACEHOLDER_PATTERN } from "../../core/secrets.ts";
import type { HeaderList } from "../fetch-wire.ts";
import { createPermissionError } from "./errors.ts";
import type { Redaction } from "./redactor.ts";

interface ParsedSecret {
  name: string;
  placeholder: string;
  /** The value's UTF-8 bytes, with one character for each, as in a header. Empty if a Thread has lost it. */
  headerValue: string;
  hosts: HostPattern[];
  redactions: Redaction[];
}

const BASIC_CREDENTIALS = /^(Basic +)([a-z\d+/]{1,4096}={0,2})$/i;
/** Bounds the growth of a request that repeats a placeholder. */
const MAX_SUBSTITUTED_BYTES = 2 ** 15;

/** One run's secrets. */
export class SecretSet {
  readonly #secrets: ParsedSecret[];

  constructor(secrets: Readonly<Record<string, Secret>>) {
    this.#secrets = Object.entries(secrets).map(([name, { value, hosts }]) => {
      const placeholder = createPlaceholder(name);
      const headerValue = Buffer.from(value).toString("latin1");
      const redactions = (value ? listEchoes(value, headerValue) : []).map((echo) =>
        createRedaction(echo, placeholder),
      );
      return { name, placeholder, headerValue, hosts: parseHostPatterns(hosts), redactions };
    });
  }

  /**
   * Returns what to remove from any response of `url`'s host. Other hosts' responses stay as they are: one that the
   * script controls could otherwise test guesses, by whether the end of a chunk is held back.
   */
  getRedactions(url: URL): Redaction[] {
    return this.#findSecrets(url).flatMap(({ redactions }) => redactions);
  }

  /**
   * Replaces the placeholders in `headers` of the secrets that `url`'s host may receive. Returns the additional
   * redactions for this request's response.
   */
  substituteHeaders(url: URL, headers: HeaderList): Redaction[] {
    const secrets = this.#findSecrets(url);
    if (secrets.length === 0) return [];
    const redactions: Redaction[] = [];
    let addedLength = 0;
    const substitute = (text: string): string =>
      text.replace(PLACEHOLDER_PATTERN, (match) => {
        const secret = secrets.find(({ placeholder }) => placeholder === match);
        if (!secret) return match;
        if (secret.headerValue === "")
          throw createPermissionError(
            getDestination(url),
            `secrets.${secret.name} must be passed to resumeSession again`,
          );
        assertTransportAllowed(secret, url);
        addedLength += secret.headerValue.length;
        if (addedLength > MAX_SUBSTITUTED_BYTES)
          throw new RangeError(`The secrets in a request exceed ${MAX_SUBSTITUTED_BYTES} bytes`);
        return secret.headerValue;
      });
    for (const header of headers) header[1] = substitute(header[1]);
    const authorization = headers.find(([name]) => name.toLowerCase() === "authorization");
    const [, scheme, encoded] = BASIC_CREDENTIALS.exec(authorization?.[1] ?? "") ?? [];
    if (authorization && encoded) {
      const credentials = Buffer.from(encoded, "base64").toString("latin1");
      const substituted = substitute(credentials);
      if (substituted !== credentials) {
        const reencoded = btoa(substituted);
        authorization[1] = scheme + reencoded;
        redactions.push(...listEchoes(reencoded, reencoded).map((echo) => createRedaction(echo, encoded)));
      }
    }
    return redactions;
  }

  #findSecrets(url: URL): ParsedSecret[] {
    const destination = getDestination(url);
    return this.#secrets.filter(({ hosts }) => hosts.some((pattern) => matchesDestination(pattern, destination)));
  }
}

/** The script chooses the URL's scheme, so it could otherwise expose a secret to the network. */
function assertTransportAllowed({ name, hosts }: ParsedSecret, url: URL): void {
  const destination = getDestination(url);
  if (url.protocol === "https:" || isLoopback(destination.hostname)) return;
  const isNamedHttpPort = (pattern: HostPattern): boolean =>
    pattern.port !== undefined && pattern.port !== 443 && matchesDestination(pattern, destination);
  if (hosts.some(isNamedHttpPort)) return;
  throw createPermissionError(destination, `secrets.${name} needs https, unless its hosts name the port for http`);
}

/** The forms in which a server commonly repeats a header: unchanged, or in JSON, a URL or HTML. */
function listEchoes(value: string, headerValue: string): string[] {
  // Some servers decode a header as Latin-1, and others as UTF-8.
  const echoes = [value, headerValue].flatMap((text) => {
    const json = JSON.stringify(text).slice(1, -1);
    const html = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
    return [text, json, json.replaceAll("/", "\\/"), encodeURIComponent(text), html.replaceAll('"', "&quot;")];
  });
  return [...new Set(echoes)];
}

function createRedaction(search: string, replacement: string): Redaction {
  return { search: Buffer.from(search), replacement: Buffer.from(replacement) };
}
