import { require } from "../../core/package-require.ts";

interface Libraries {
  Client: typeof import("undici").Client;
  /** The ports that the Fetch standard blocks. */
  blockedPorts: ReadonlySet<string>;
  ipaddr: typeof import("ipaddr.js");
  /** An `import` of `node:http` would load Node's own copy of undici, through the getter of `WebSocket`. */
  statusTexts: typeof import("node:http").STATUS_CODES;
  zlib: typeof import("node:zlib");
}

let libraries: Libraries | undefined;

/** Loads the libraries at the first request, so that a host whose scripts never fetch does not pay for them. */
export function loadLibraries(): Libraries {
  libraries ??= {
    // These paths are internal, so the version is pinned.
    // undici's entry point would also install a global dispatcher, which the application's own `fetch` would then use.
    Client: require("undici/lib/dispatcher/client.js"),
    blockedPorts: require("undici/lib/web/fetch/constants.js").badPortsSet,
    ipaddr: require("ipaddr.js"),
    statusTexts: require("node:http").STATUS_CODES,
    zlib: require("node:zlib"),
  };
  return libraries;
}
