import { platform } from "#socket";
import { PedelecError } from "../../core/errors.ts";
import { validateLimits } from "../../core/request-validation.ts";
import type { Limits } from "../../core/run.ts";
import type { ServiceOptions } from "../../core/service.ts";
import {
  createInvalidInputError,
  createObjectValidator,
  type Validator,
  validateBoolean,
  validateNonBlankString,
} from "../../core/validators.ts";
import { SOCKET_PATH } from "../../core/websocket/messages.ts";

/** The options of a client of `pedelec serve`. */
export interface RemoteOptions {
  /**
   * The URL of a running service, such as `http://127.0.0.1:7335`. The scheme may also be `https:`, `ws:` or `wss:`.
   */
  url: string | URL;
  /**
   * The service token or a scoped token. It is required with `url`.
   *
   * @defaultValue `$PEDELEC_TOKEN` in Node.js.
   */
  token?: string;
  /** The defaults for this client's runs and Sessions. The service clamps them to its own limits. */
  limits?: Partial<Limits>;
  /** The provider for Sessions that do not specify one. It must be one of the service's `--provider` names. */
  provider?: string;
  /**
   * Allows this client to create Full Access Sessions, if the service allows them.
   *
   * @defaultValue `false`
   */
  runtimeFullAccess?: boolean;
}

/** Validated options, in which `url` is the WebSocket URL. */
export type RemoteSettings = RemoteOptions & { url: string; token: string };

const EMBEDDED_ONLY_OPTIONS: Record<Exclude<keyof ServiceOptions, keyof RemoteOptions>, true> = {
  maxConcurrentRuns: true,
  maxQueuedRuns: true,
  maxConcurrentRunsPerWorkspace: true,
  maxQueuedRunsPerWorkspace: true,
  retention: true,
  home: true,
  redis: true,
};

const validateUrl: Validator<string> = (value, field) => {
  const text = value instanceof URL ? value.href : value;
  if (typeof text !== "string" || !/^(http|ws)s?:\/\//i.test(text) || !URL.canParse(text)) {
    throw createInvalidInputError(field, 'an address such as "http://127.0.0.1:8080"', value);
  }
  const { protocol, host, pathname } = new URL(text);
  // A path prefix is preserved, for a service behind a reverse proxy.
  const prefix = pathname.replace(/\/$/, "");
  return `${protocol.replace("http", "ws")}//${host}${prefix.endsWith(SOCKET_PATH) ? prefix : prefix + SOCKET_PATH}`;
};

const validateFields = createObjectValidator<Partial<RemoteOptions>>({
  url: validateUrl,
  // A token that was read from a file ends in a newline.
  token: (value, field) => validateNonBlankString(value, field).trim(),
  limits: validateLimits,
  provider: (value, field) => {
    if (typeof value === "string" && value !== "") return value;
    throw createInvalidInputError(field, "the name of one of the service's providers", value);
  },
  runtimeFullAccess: validateBoolean,
});

export function validateRemoteOptions(options: RemoteOptions): RemoteSettings {
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || !Object.hasOwn(EMBEDDED_ONLY_OPTIONS, name)) continue;
    const message = `options.${name} cannot be used with url. It belongs to the pool's owner, so give it to \`pedelec serve\`.`;
    throw new PedelecError("INVALID_INPUT", message, { details: { field: `options.${name}` } });
  }
  const { url, token, ...settings } = validateFields(
    { ...options, token: options.token ?? platform.getDefaultToken() },
    "options",
  );
  if (token === undefined) {
    const message = "options.url requires options.token, or in Node.js $PEDELEC_TOKEN. `pedelec token` prints it.";
    throw new PedelecError("INVALID_INPUT", message, { details: { field: "options.token" } });
  }
  return { ...settings, url: validateUrl(url, "options.url"), token };
}
