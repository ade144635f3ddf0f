import { hash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { LRUCache } from "lru-cache";
import type { Trackable } from "../../core/executor.ts";
import type { Service } from "../../core/service.ts";
import { type Grant, verifyToken } from "../tokens.ts";
import { type AuthorizedService, createAuthorizedService } from "./authorized-service.ts";
import { RunHistory } from "./history.ts";
import { restrictJobHosts } from "./network-policy.ts";
import type { OriginPolicy } from "./origins.ts";
import type { Policy } from "./policy.ts";
import { runWithinLimits } from "./service-limits.ts";

interface Caller {
  grant: Grant;
  service: AuthorizedService;
}

const MAX_CACHED_CALLERS = 4096;
/** The total length of the cached callers' tokens, which bounds the size of their grants. */
const MAX_CACHED_TOKEN_LENGTH = 2 ** 22;

/** Authenticates network requests. The server can obtain a Service only through `authenticate`. */
export class Authenticator {
  readonly originPolicy: OriginPolicy;
  readonly #service: Service;
  readonly #policy: Policy;
  readonly #history = new RunHistory();
  /** Saves each HTTP request a verification. Keys are tokens' digests, so that a lookup's timing reveals no token. */
  readonly #callers = new LRUCache<string, Caller>({ max: MAX_CACHED_CALLERS, maxSize: MAX_CACHED_TOKEN_LENGTH });

  constructor(service: Service & Trackable, policy: Policy, originPolicy: OriginPolicy) {
    this.originPolicy = originPolicy;
    this.#service = service;
    this.#policy = policy;
    // A Thread's stored limits may come from an embedded client, or from a service with higher limits.
    service.track((job, hooks, executor) =>
      runWithinLimits(restrictJobHosts(job, policy.allowNet), policy.limits, (clampedJob) =>
        this.#history.trackRun(clampedJob, hooks, executor),
      ),
    );
    service.onRun((record) => this.#history.addRecord(record));
  }

  /** @throws `UNAUTHORIZED` if the Host header, the Origin header or `token` is invalid. */
  authenticate({ headers }: IncomingMessage, token: unknown): AuthorizedService {
    this.originPolicy.assertAllowed(headers);
    const { grant, service } = this.#getCaller(typeof token === "string" ? token : "");
    // Before the body is read. Each method checks again, since another process may revoke the token meanwhile.
    this.#policy.revocations.assertActive(grant);
    return service;
  }

  #getCaller(token: string): Caller {
    const digest = hash("sha256", token, "base64");
    const cached = this.#callers.get(digest);
    if (cached) return cached;
    const grant = verifyToken(this.#policy.token, token);
    const caller = { grant, service: createAuthorizedService(this.#service, grant, this.#policy, this.#history) };
    this.#callers.set(digest, caller, { size: token.length });
    return caller;
  }
}

export function getBearerToken({ headers }: IncomingMessage): string | undefined {
  return /^Bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
}
