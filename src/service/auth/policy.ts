import type { ByteBudget } from "../../core/byte-budget.ts";
import { PedelecError } from "../../core/errors.ts";
import { LIMIT_NAMES } from "../../core/limits.ts";
import type { ProviderInfo } from "../../core/provider.ts";
import type { Limits } from "../../core/run.ts";
import type { Provider, ThreadRequest } from "../../core/threads.ts";
import { createInvalidInputError } from "../../core/validators.ts";
import type { TokenRevocations } from "./revocations.ts";

/** The operator's restrictions, which apply to every client. */
export interface Policy {
  /** The real path of the state directory. */
  home: string;
  /** The service token, which signs scoped tokens. */
  token: string;
  revocations: TokenRevocations;
  /** The real paths of the Workspace roots. */
  roots: readonly string[];
  providers: readonly string[];
  allowFullAccess: boolean;
  /** The most that any client may ask for. */
  allowNet: readonly string[];
  limits: Limits;
  byteBudget: ByteBudget;
}

/** Clamps each limit in `requested` to `limits`. An invalid value is left for validation to reject. */
export function clampLimits<T extends Partial<Limits> | undefined>(requested: T, limits: Partial<Limits>): T {
  let clamped = requested;
  for (const name of LIMIT_NAMES) {
    const value = requested?.[name];
    if (Number.isInteger(value) && (value as number) > (limits[name] ?? Infinity))
      clamped = { ...clamped, [name]: limits[name] };
  }
  return clamped;
}

/** Throws if a validated request names a provider or a mode that `policy` does not allow. */
export function assertThreadAllowed({ provider, runtimeFullAccess }: ThreadRequest, policy: Policy): void {
  if (!isProviderAllowed(policy, provider))
    throw createInvalidInputError("session.provider", describeAllowedProviders(policy), provider);
  if (runtimeFullAccess) assertFullAccessAllowed(policy);
}

export function assertFullAccessAllowed({ allowFullAccess }: Policy): void {
  if (!allowFullAccess) {
    throw new PedelecError("INVALID_INPUT", "runtimeFullAccess needs a service started with --allow-full-access.", {
      details: { field: "runtimeFullAccess" },
    });
  }
}

/** Throws if `policy` does not allow a Thread's stored provider, which a process with another policy may have set. */
export function assertProviderAllowed(provider: Provider | undefined, policy: Policy): void {
  if (isProviderAllowed(policy, provider)) return;
  const message = `The Session's provider was not started, because it is not ${describeAllowedProviders(policy)}.`;
  throw new PedelecError("PROVIDER_FAILED", message);
}

/** Marks a preset that `policy` does not allow as unavailable, whether or not it is installed. */
export function applyProviderPolicy(info: ProviderInfo, policy: Policy): ProviderInfo {
  if (isProviderAllowed(policy, info.code)) return info;
  return { ...info, available: false, error: `The service was not started with --provider ${info.code}.` };
}

function isProviderAllowed({ providers }: Policy, provider: Provider | undefined): boolean {
  return provider === undefined || (typeof provider === "string" && providers.includes(provider));
}

function describeAllowedProviders({ providers }: Policy): string {
  return `a name that the service was given with --provider (${providers.join(", ") || "it was given none"})`;
}
