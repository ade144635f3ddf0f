// The browser's implementation of `#embedded`. A browser can neither start workers nor read a module's sources.

import { PedelecError } from "../../core/errors.ts";
import type { Service } from "../../core/service.ts";
import type { Mounter } from "../../modules/mounter.ts";

export function createEmbeddedService(): Service {
  const message = "In a browser, Pedelec needs the url and token of a running `pedelec serve`.";
  throw new PedelecError("INVALID_INPUT", message, { details: { field: "options.url" } });
}

export function createEmbeddedMounter(): Mounter {
  return async (name) => {
    const message = `The module "${name}" was not prepared. In a browser that takes the Vite plugin, pedelec-runtime/vite.`;
    throw new PedelecError("MODULE_PREPARATION_FAILED", message, { details: { name } });
  };
}
