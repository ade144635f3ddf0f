import {
  createArrayValidator,
  createIntegerValidator,
  createInvalidInputError,
  createObjectValidator,
  type Validator,
  validateBoolean,
  validateNonBlankString,
  validateObject,
  validateString,
} from "./validators.ts";

/** A primary that Redis Sentinel monitors. The names and meanings are those of ioredis's options. */
export interface SentinelOptions {
  /** The addresses of the Sentinels. At least one is required. */
  sentinels: { host: string; port: number }[];
  /** The name under which the Sentinels monitor the primary. */
  name: string;
  /** The user on the primary. */
  username?: string;
  /** The password on the primary. */
  password?: string;
  /**
   * The number of the database.
   *
   * @defaultValue 0
   */
  db?: number;
  /** The user on the Sentinels. */
  sentinelUsername?: string;
  /** The password on the Sentinels. */
  sentinelPassword?: string;
  /** Options of `tls.connect` for the primary. They require `enableTLSForSentinelMode`. */
  tls?: object;
  /**
   * Connects to the primary with TLS.
   *
   * @defaultValue `false`
   */
  enableTLSForSentinelMode?: boolean;
  /** Options of `tls.connect` for the Sentinels. */
  sentinelTLS?: object;
}

/** A `redis://` or `rediss://` URL, or Sentinel options. */
export type RedisTarget = string | SentinelOptions;

const validateSentinel = createObjectValidator<SentinelOptions["sentinels"][number]>({
  host: validateNonBlankString,
  port: createIntegerValidator(1, 65_535),
});

/** Does not include the value in its error. */
const validatePassword: Validator<string> = (value, field) => {
  if (typeof value === "string") return value;
  throw createInvalidInputError(field, "a string", typeof value);
};

const validateSentinelOptions = createObjectValidator<SentinelOptions>({
  sentinels: createArrayValidator((value, field) => {
    const { host, port = 26_379 } = validateSentinel(value, field);
    return { host: validateNonBlankString(host, `${field}.host`), port };
  }),
  name: validateNonBlankString,
  username: validateString,
  password: validatePassword,
  db: createIntegerValidator(0),
  sentinelUsername: validateString,
  sentinelPassword: validatePassword,
  tls: validateObject,
  enableTLSForSentinelMode: validateBoolean,
  sentinelTLS: validateObject,
});

export const validateRedisTarget: Validator<RedisTarget> = (value, field) => {
  if (typeof value === "object" && value !== null) {
    const options = validateSentinelOptions(value, field);
    if (!options.sentinels?.length) {
      throw createInvalidInputError(`${field}.sentinels`, "at least one { host, port }", options.sentinels);
    }
    return { ...options, name: validateNonBlankString(options.name, `${field}.name`) };
  }
  const url = validateString(value, field);
  if (/^rediss?:\/\/[^/]/.test(url) && URL.canParse(url) && hasValidCredentials(new URL(url))) return url;
  // The URL may contain a password, which is redacted from the error.
  throw createInvalidInputError(field, "a URL such as redis://127.0.0.1:6379", url.replace(/[^/]*:.*@/, "…@"));
};

function hasValidCredentials({ username, password }: URL): boolean {
  try {
    return decodeURIComponent(`${username}:${password}`) !== "";
  } catch {
    return false;
  }
}

/** Identifies `target` in logs and errors, without its credentials. */
export function describeRedisTarget(target: RedisTarget): string {
  if (typeof target === "string") return new URL(target).host;
  return `${target.name} (Sentinel ${target.sentinels.map(({ host, port }) => `${host}:${port}`).join(", ")})`;
}
