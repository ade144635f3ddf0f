import type { LookupAddress } from "node:dns";
import { type HostPattern, isIpAddress, matchesDestination, parseHostPatterns } from "../../core/host-patterns.ts";
import { createPermissionError } from "./errors.ts";
import { loadLibraries } from "./libraries.ts";

/** Whether `address` is globally routable unicast. An IPv4-mapped or NAT64 address counts as its IPv4 address. */
export function isPublicAddress(address: string): boolean {
  const { ipaddr } = loadLibraries();
  const parsed = ipaddr.process(address);
  if (parsed.kind() === "ipv4") return parsed.range() === "unicast";
  if (parsed.match(ipaddr.parseCIDR("64:ff9b::/96")))
    return ipaddr.fromByteArray(parsed.toByteArray().slice(-4)).range() === "unicast";
  // The library also calls unassigned IPv6 space "unicast".
  return parsed.range() === "unicast" && parsed.match(ipaddr.parseCIDR("2000::/3"));
}

/** Decides which hosts and addresses one run may connect to. */
export class DestinationPolicy {
  readonly #patterns: HostPattern[];

  constructor(allowNet: readonly string[]) {
    this.#patterns = parseHostPatterns(allowNet);
  }

  assertHostAllowed(destination: HostPattern): void {
    if (!this.#patterns.some((pattern) => matchesDestination(pattern, destination)))
      throw createPermissionError(destination, "allowNet does not include that host");
    if (isIpAddress(destination.hostname) && !this.#isAddressAllowed(destination.hostname, destination))
      throw createPermissionError(destination, "that address is not public, and allowNet does not name it");
  }

  /** The connection must use the result, and not resolve the name again. */
  filterAddresses(destination: HostPattern, addresses: LookupAddress[]): LookupAddress[] {
    const allowed = addresses.filter(({ address }) => this.#isAddressAllowed(address, destination));
    if (allowed.length > 0) return allowed;
    throw createPermissionError(destination, "it resolves to an address that is not public, and not named in allowNet");
  }

  #isAddressAllowed(address: string, { port }: HostPattern): boolean {
    const normalized = normalizeAddress(address);
    return (
      isPublicAddress(normalized) ||
      this.#patterns.some(
        (pattern) =>
          (pattern.port ?? port) === port &&
          isIpAddress(pattern.hostname) &&
          normalizeAddress(pattern.hostname) === normalized,
      )
    );
  }
}

function normalizeAddress(address: string): string {
  return loadLibraries()
    .ipaddr.process(address.replace(/^\[|\]$/g, ""))
    .toString();
}
