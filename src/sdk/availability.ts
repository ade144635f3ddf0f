import { PedelecError } from "../core/errors.ts";
import type { Service } from "../core/service.ts";

/** The result of `getApprovalStatus`. The service takes the roles of Pedelec's extension and desktop app. */
export interface ApprovalStatus {
  /** Whether the service responded. */
  installed: boolean;
  /** Whether the service accepts this client's token and origin. */
  approved: boolean;
  /** The page's origin, or `null` outside a browser. */
  origin: string | null;
  /** The same as `installed`. */
  appConnected: boolean;
}

/** The result of `checkAvailability`. */
export interface PedelecAvailability {
  /** Whether the service responded, and accepts this client. */
  available: boolean;
  /** `available` is whether the service responded. */
  extension: { available: boolean };
  approval: Pick<ApprovalStatus, "approved" | "origin">;
  /** `launchAttempted` is always false, because a client never starts a service. */
  desktop: { available: boolean; launchAttempted: boolean };
  /** Why the service is not available. */
  error?: PedelecError;
}

/** Sends one request that every token may send. */
export async function checkAvailability(service: Service): Promise<PedelecAvailability> {
  let error: PedelecError | undefined;
  try {
    await service.listProviders();
  } catch (cause) {
    if (!(cause instanceof PedelecError)) throw cause;
    error = cause;
  }
  const available = error === undefined;
  const origin = (globalThis as { location?: { origin: string } }).location?.origin ?? null;
  return {
    available,
    extension: { available: error?.code !== "CORE_RUNTIME_UNAVAILABLE" },
    approval: { approved: available, origin },
    desktop: { available, launchAttempted: false },
    ...(error && { error }),
  };
}

export async function getApprovalStatus(service: Service): Promise<ApprovalStatus> {
  const { extension, approval } = await checkAvailability(service);
  return { installed: extension.available, ...approval, appConnected: extension.available };
}
