import { chmodSync, chownSync } from "node:fs";
import { join, relative } from "node:path";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { getDenoPath } from "../../../src/workers/process/deno-binary.ts";
import { DENO_ENV } from "../../../src/workers/process/environment.ts";
import { STANDALONE_FLAGS } from "../../../src/workers/process/launch.ts";
import { createTempDirectory } from "../../support/directories.ts";

const NOBODY_ID = 65534;

/**
 * Runs Node.js as a container does: as PID 1, not as root, without capabilities, and under Docker's seccomp profile.
 * The working directory is a read-only mount of the checkout, and `dataDirectory` is writable.
 */
export function startContainer(nodeArgs: string[], dataDirectory: string, env: Record<string, string> = {}) {
  // The paths of the checkout and of Node.js may be inaccessible to another user, so both are bind mounted here.
  const mountDirectory = createTempDirectory({ "checkout/.keep": "", node: "" });
  chmodSync(mountDirectory, 0o755);
  const mountScript = `mount --bind -o ro . "$0/checkout"; mount --bind "$1" "$0/node"; cd "$0/checkout"; shift; exec "$@"`;
  const isRoot = process.getuid() === 0;
  if (isRoot) chownSync(dataDirectory, NOBODY_ID, NOBODY_ID);
  const namespaceFlags = isRoot ? [] : ["--user", "--map-current-user", "--keep-caps"];
  const userFlags = isRoot ? [`--reuid=${NOBODY_ID}`, `--regid=${NOBODY_ID}`, "--clear-groups"] : [];
  const args = [
    [...namespaceFlags, "--pid", "--mount-proc", "--kill-child"],
    ["sh", "-ec", mountScript, mountDirectory, process.execPath],
    ["setpriv", ...userFlags, "--bounding-set=-all", "--inh-caps=-all", "--ambient-caps=-all", "--pdeathsig=KILL"],
    [relative(".", getDenoPath()), "run", ...STANDALONE_FLAGS, "-A", "test/e2e/container/seccomp-launcher.ts"],
    [join(mountDirectory, "node"), ...nodeArgs],
  ];
  const container = execa("unshare", args.flat(), {
    extendEnv: false,
    env: { ...DENO_ENV, PATH: process.env.PATH, PEDELEC_HOME: join(dataDirectory, "state"), ...env },
    stdin: "ignore",
    reject: false,
  });
  onTestFinished(async () => {
    container.kill("SIGKILL");
    await container;
  });
  return container;
}
