/** The syntax of `allowNet` and of a secret's `hosts`. */

/** A request's destination, or a set of destinations. */
export interface HostPattern {
  /** As in a URL, without a final dot. In a pattern it may also be `*`, or `*.` followed by a domain. */
  hostname: string;
  /** Absent in a pattern that matches every port. */
  port?: number;
}

const PATTERN_SYNTAX = /^(\*|(\*\.)?(\[[\d:.a-f]+\]|[^\s/\\?#@:*%,[\]]+))(?::(\d{1,5}))?$/i;
const MAX_PORT = 65_535;

/** Returns `undefined` if `text` is not a pattern. */
export function parseHostPattern(text: string): HostPattern | undefined {
  const [, host, wildcard = "", name, portText] = PATTERN_SYNTAX.exec(text) ?? [];
  const port = portText === undefined ? undefined : Number(portText);
  if (host === undefined || port === 0 || (port ?? 0) > MAX_PORT) return undefined;
  if (name === undefined) return { hostname: "*", port };
  const url = URL.parse(`http://${name}`);
  const hostname = url ? getDestination(url).hostname : "";
  // IDNA mapping can produce an asterisk from another character.
  if (hostname.split(".").includes("") || hostname.includes("*") || (wildcard && isIpAddress(hostname)))
    return undefined;
  return { hostname: wildcard + hostname, port };
}

/** `patterns` must have been validated. */
export function parseHostPatterns(patterns: readonly string[]): HostPattern[] {
  return patterns.flatMap((text) => parseHostPattern(text) ?? []);
}

export function formatHostPattern({ hostname, port }: HostPattern): string {
  return port === undefined ? hostname : `${hostname}:${port}`;
}

export function getDestination({ hostname, port, protocol }: URL): Required<HostPattern> {
  return { hostname: hostname.replace(/\.$/, ""), port: Number(port || (protocol === "https:" ? 443 : 80)) };
}

/** `hostname` is in the canonical form of a URL. */
export function isIpAddress(hostname: string): boolean {
  return /^(?:\[.*|[\d.]+)$/.test(hostname);
}

export function matchesDestination(pattern: HostPattern, { hostname, port }: HostPattern): boolean {
  if (pattern.port !== undefined && pattern.port !== port) return false;
  return pattern.hostname.startsWith("*")
    ? hostname.endsWith(pattern.hostname.slice(1))
    : pattern.hostname === hostname;
}

/** Whether `outer` allows all that `inner` does. No wildcard covers an address, which may be a private one. */
function coversPattern(outer: HostPattern, inner: HostPattern): boolean {
  return matchesDestination(outer, inner) && (!isIpAddress(inner.hostname) || outer.hostname === inner.hostname);
}

/** Returns the first entry of `requested` that allows more than every entry of `allowed`. */
export function findUncoveredHost(requested: readonly string[], allowed: readonly string[]): string | undefined {
  const allowedPatterns = parseHostPatterns(allowed);
  const uncovered = parseHostPatterns(requested).find(
    (inner) => !allowedPatterns.some((outer) => coversPattern(outer, inner)),
  );
  return uncovered && formatHostPattern(uncovered);
}

/** Returns patterns for the destinations that both lists allow. */
export function intersectHosts(first: readonly string[], second: readonly string[]): string[] {
  const secondPatterns = parseHostPatterns(second);
  const intersection = parseHostPatterns(first).flatMap((left) =>
    secondPatterns.flatMap((right) => {
      const port = left.port ?? right.port;
      const narrower = [left, right]
        .map(({ hostname }) => ({ hostname, port }))
        .find((candidate) => coversPattern(left, candidate) && coversPattern(right, candidate));
      return narrower ? [formatHostPattern(narrower)] : [];
    }),
  );
  return [...new Set(intersection)];
}

/** `host` is a hostname or an IP address. An IPv6 address may be in brackets, as in a URL. */
export function isLoopback(host: string): boolean {
  return /^(?:localhost|::1|\[::1\]|127(?:\.\d+){1,3})$/.test(host);
}
