import { createRequire } from "node:module";

/**
 * The `require` of the CommonJS packages inlined in the host's build. Every file of that build imports it first, so it
 * is also where an application that has bundled this package learns why that cannot work.
 */
export const require: NodeJS.Require = createPackageRequire();

function createPackageRequire(): NodeJS.Require {
  try {
    const packageRequire = createRequire(import.meta.url);
    packageRequire.resolve("#package");
    return packageRequire;
  } catch (cause) {
    const problem = "pedelec-runtime cannot be bundled, because it loads Deno and its workers' code from node_modules.";
    const advice =
      "Mark it as external, as with esbuild's --external:pedelec-runtime, and install it beside the bundle.";
    throw new Error(`${problem} ${advice}`, { cause });
  }
}
