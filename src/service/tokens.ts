import { createHash, createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { existsSync, linkSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { validateHosts } from "../core/run-options.ts";
import {
  createIntegerValidator,
  createObjectValidator,
  validateBoolean,
  validatePath,
  validateString,
} from "../core/validators.ts";
import { getErrnoName } from "../workspace/failures.ts";

/** What a token grants: one Workspace, one Thread, or with neither field, everything that the service has. */
export interface Grant {
  workspace?: string;
  threadId?: string;
  /** The most that a scoped token may ask for. Absent means no host. */
  allowNet?: readonly string[];
  readOnly?: boolean;
  /** In milliseconds since the epoch. */
  expiresAt?: number;
  /** The ids of the scoped tokens that led to this one, and last its own. Revoking any of them revokes it. */
  tokenIds?: readonly string[];
}

/** The validated argument of `createToken`. */
export type TokenRequest = Omit<Grant, "expiresAt" | "tokenIds"> & { expiresInMs?: number };

const TOKEN_FILE = "token-v1";
const TOKEN_PREFIX = "pdl2";
/** Version 1 has the same layout, and its payload has no nonce, `readOnly`, `expiresAt` or `tokenIds`. */
const SUPPORTED_PREFIXES = ["pdl1", TOKEN_PREFIX];
/** Each request checks every id in `tokenIds` for a revocation. */
const MAX_DELEGATION_DEPTH = 8;
/** 100 years. A longer lifetime is clamped, so that `expiresAt` is a valid date. */
const MAX_LIFETIME_MS = 100 * 365 * 24 * 3_600_000;
/** The service token signs scoped tokens, so the holder of a scoped token can brute-force it offline. */
const MIN_TOKEN_LENGTH = 16;

const validateScopeFields = createObjectValidator<TokenRequest>({
  workspace: validatePath,
  threadId: validateString,
  allowNet: validateHosts,
  expiresInMs: createIntegerValidator(1, MAX_LIFETIME_MS),
  readOnly: validateBoolean,
});

/** Returns the Workspace's path or the Thread's id of a scoped token, and `undefined` for the service token. */
export function getGrantKey({ workspace, threadId }: Grant): string | undefined {
  return workspace ?? threadId;
}

export function validateTokenScope(value: unknown): TokenRequest {
  const scope = validateScopeFields(value, "scope");
  if ((scope.workspace === undefined) !== (scope.threadId === undefined)) return scope;
  throw new PedelecError(
    "INVALID_INPUT",
    `scope takes either a workspace or a threadId, but got ${scope.workspace === undefined ? "neither" : "both"}.`,
    {
      details: { field: "scope" },
    },
  );
}

/** Returns `$PEDELEC_TOKEN`, or else the token in the state directory, which is generated on first use. */
export function loadServiceToken(home: string): string {
  const environmentToken = process.env.PEDELEC_TOKEN?.trim();
  if (environmentToken) return validateTokenFormat(environmentToken, "$PEDELEC_TOKEN");
  const file = join(home, TOKEN_FILE);
  try {
    if (!existsSync(file)) generateTokenFile(file);
    return validateTokenFormat(readFileSync(file, "utf8").trim(), file);
  } catch (cause) {
    if (cause instanceof PedelecError) throw cause;
    const message = `The service's token cannot be kept in the state directory (${(cause as Error).message}).`;
    throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
  }
}

/** Creates a scoped token that inherits the expiry, the `readOnly` flag and the revocation of `issuer`. */
export function signToken(secret: string, { expiresInMs, ...scope }: TokenRequest, issuer: Grant = {}): string {
  if ((issuer.tokenIds?.length ?? 0) >= MAX_DELEGATION_DEPTH) {
    const message = `This token cannot create another, because it is the last of a chain of ${MAX_DELEGATION_DEPTH}.`;
    throw new PedelecError("UNAUTHORIZED", message);
  }
  const expiresAt = Math.min(Date.now() + (expiresInMs ?? Infinity), issuer.expiresAt ?? Infinity);
  const payload = {
    ...scope,
    readOnly: scope.readOnly || issuer.readOnly,
    expiresAt: expiresAt === Infinity ? undefined : expiresAt,
    tokenIds: issuer.tokenIds,
    // Lets tokens of equal scope be revoked separately.
    nonce: randomBytes(12).toString("base64url"),
  };
  return appendSignature(secret, `${TOKEN_PREFIX}.${Buffer.from(JSON.stringify(payload)).toString("base64url")}`);
}

/** Verifies the signature only. `TokenRevocations` checks expiry and revocation. */
export function verifyToken(secret: string, token: unknown): Grant {
  if (typeof token === "string") {
    const grant = constantTimeEqual(token, secret) ? {} : parseScopedToken(secret, token);
    if (grant) return grant;
  }
  const advice = "The service's is the $PEDELEC_TOKEN that it was started with, else what `pedelec token` prints.";
  throw new PedelecError("UNAUTHORIZED", `The token is missing or wrong. ${advice}`);
}

/** Returns the id of a token that `secret` signed, with its grant. The error does not quote `token`. */
export function verifyRevocableToken(secret: string, token: unknown): { tokenId: string; grant: Grant } {
  const grant = typeof token === "string" ? parseScopedToken(secret, token) : undefined;
  if (grant) return { tokenId: grant.tokenIds?.at(-1) as string, grant };
  const message = "token takes a scoped token of this service. To revoke the service's own token, change it.";
  throw new PedelecError("INVALID_INPUT", message, { details: { field: "token" } });
}

/** Returns the expiry that ends a token's id, in milliseconds since the epoch, or `Infinity`. */
export function getTokenIdExpiry(tokenId: string): number {
  return Number(tokenId.split("-")[1] ?? Infinity);
}

function parseScopedToken(secret: string, token: string): Grant | undefined {
  const [prefix = "", payload = ""] = token.split(".", 2);
  if (
    !SUPPORTED_PREFIXES.includes(prefix) ||
    !constantTimeEqual(token, appendSignature(secret, `${prefix}.${payload}`))
  )
    return undefined;
  const claims = JSON.parse(Buffer.from(payload, "base64url").toString()) as Grant & { nonce?: string };
  const { expiresAt, tokenIds = [], nonce: _nonce, ...scope } = claims;
  const hash = createHash("sha256").update(token).digest("hex").slice(0, 32);
  const tokenId = expiresAt === undefined ? hash : `${hash}-${expiresAt}`;
  return { ...validateTokenScope(scope), expiresAt, tokenIds: [...tokenIds, tokenId] };
}

function appendSignature(secret: string, signedText: string): string {
  return `${signedText}.${createHmac("sha256", secret).update(signedText).digest("base64url")}`;
}

/** Compares digests, so that timing reveals neither content nor length. */
function constantTimeEqual(a: string, b: string): boolean {
  return timingSafeEqual(createHash("sha256").update(a).digest(), createHash("sha256").update(b).digest());
}

function validateTokenFormat(token: string, source: string): string {
  if (token.length >= MIN_TOKEN_LENGTH && /^[!-~]+$/.test(token)) return token;
  const expected = `at least ${MIN_TOKEN_LENGTH} characters of printable ASCII without spaces`;
  throw new PedelecError("INVALID_INPUT", `${source} must hold ${expected}, such as \`openssl rand -hex 32\` prints.`);
}

/** `link` is atomic and does not overwrite, so processes that start concurrently all read the same token. */
function generateTokenFile(file: string): void {
  const temporaryPath = `${file}.${randomBytes(8).toString("hex")}.tmp`;
  try {
    writeFileSync(temporaryPath, `${randomBytes(32).toString("hex")}\n`, { mode: 0o600, flush: true });
    linkSync(temporaryPath, file);
  } catch (error) {
    if (getErrnoName(error) !== "EEXIST") throw error;
  } finally {
    rmSync(temporaryPath, { force: true });
  }
}
