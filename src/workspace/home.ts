import { chmodSync, mkdirSync, readdirSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { PedelecError } from "../core/errors.ts";

const STICKY_BIT = 0o1000;
/** The version of the directory's layout. It is stored in an empty file's name, so no process reads a partial write. */
const LAYOUT_VERSION = 1;

/** Creates the state directory if it is missing, restricts it to this user, and returns its real path. */
export function prepareHome(option?: string): string {
  const home = option ?? (process.env.PEDELEC_HOME || join(getPlatformStateDirectory(), "pedelec-runtime"));
  try {
    mkdirSync(home, { recursive: true, mode: 0o700 });
    restrictToOwner(home);
    assertSupportedLayout(home);
    return realpathSync(home);
  } catch (cause) {
    const problem = `The state directory ${JSON.stringify(home)} cannot be used (${(cause as Error).message}).`;
    throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", `${problem} Name another with \`home\` or $PEDELEC_HOME.`, {
      details: { home },
      cause,
    });
  }
}

function restrictToOwner(home: string): void {
  // Windows has neither user ids nor these modes.
  if (!process.geteuid) return;
  const { uid, mode } = statSync(home);
  if (uid !== process.geteuid()) throw new Error("it belongs to another user");
  // Restricting a directory such as /tmp would break the programs that share it.
  if (mode & STICKY_BIT) throw new Error("it is shared with other users");
  if (mode & 0o077) chmodSync(home, 0o700);
}

/** This release would garbage-collect a later layout's files as the leftovers of a crash. */
function assertSupportedLayout(home: string): void {
  const versions = readdirSync(home).flatMap((name) => /^layout-v(\d+)$/.exec(name)?.[1] ?? []);
  const newest = Math.max(...versions.map(Number));
  if (newest > LAYOUT_VERSION) {
    throw new Error(`a later release wrote it in version ${newest}, and this one reads version ${LAYOUT_VERSION}`);
  }
  if (versions.length === 0) writeFileSync(join(home, `layout-v${LAYOUT_VERSION}`), "");
}

function getPlatformStateDirectory(): string {
  switch (process.platform) {
    case "darwin":
      return join(homedir(), "Library", "Application Support");
    case "win32":
      return process.env.LOCALAPPDATA || join(homedir(), "AppData", "Local");
    default:
      return process.env.XDG_STATE_HOME || join(homedir(), ".local", "state");
  }
}
