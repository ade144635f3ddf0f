/** Encrypts a run's secrets while they are stored, under a key that is not stored with them. */
import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from "node:crypto";
import { PedelecError } from "./errors.ts";
import type { Job } from "./run.ts";

const FORMAT_VERSION = "v1";
const CIPHER = "aes-256-gcm";
const MIN_KEY_LENGTH = 32;
const KEY_ADVICE =
  "the same $PEDELEC_SECRETS_KEY on every process that stores or executes them, such as `openssl rand -hex 32` prints";

export function encryptSecrets({ secrets, runId }: Pick<Job, "secrets" | "runId">): string | undefined {
  if (!secrets || Object.keys(secrets).length === 0) return undefined;
  const nonce = randomBytes(12);
  const cipher = createCipheriv(CIPHER, deriveKey(runId), nonce);
  const ciphertext = Buffer.concat([cipher.update(JSON.stringify(secrets)), cipher.final()]);
  return [FORMAT_VERSION, ...[nonce, cipher.getAuthTag(), ciphertext].map((part) => part.toString("base64"))].join(".");
}

export function decryptSecrets(encrypted: string, runId: string): Job["secrets"] {
  const key = deriveKey(runId);
  try {
    const [, nonce = "", tag = "", ciphertext = ""] = encrypted.split(".");
    const decipher = createDecipheriv(CIPHER, key, Buffer.from(nonce, "base64"), { authTagLength: 16 });
    decipher.setAuthTag(tag, "base64");
    return JSON.parse(Buffer.concat([decipher.update(ciphertext, "base64"), decipher.final()]).toString());
  } catch {
    throw createKeyError(`This process cannot decrypt the run's secrets. They need ${KEY_ADVICE}.`);
  }
}

/** The key depends on the format's version and on the run, so a ciphertext is valid for no other. */
function deriveKey(runId: string): Uint8Array {
  const sharedKey = process.env.PEDELEC_SECRETS_KEY?.trim() ?? "";
  if (sharedKey.length < MIN_KEY_LENGTH) {
    const problem = `Secrets of a submitted or clustered run need ${KEY_ADVICE}`;
    throw createKeyError(`${problem}, of at least ${MIN_KEY_LENGTH} characters.`);
  }
  return new Uint8Array(hkdfSync("sha256", sharedKey, runId, `pedelec secrets ${FORMAT_VERSION}`, 32));
}

function createKeyError(message: string): PedelecError {
  return new PedelecError("INVALID_INPUT", message, { details: { field: "secrets" } });
}
