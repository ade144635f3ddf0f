/** The environment variables of the host's child processes. */
import type { Job } from "../../core/run.ts";

export const DENO_ENV: Readonly<Record<string, string>> = {
  // With an invalid directory, Deno keeps its caches in memory. On disk they would be open files that all Workspaces share.
  DENO_DIR: "/dev/null/none",
  DENO_NO_PACKAGE_JSON: "1",
  DENO_NO_UPDATE_CHECK: "1",
  NO_COLOR: "1",
};

/** Returns a job's `LANG`, if it has the form of a locale's name. */
export function getJobLocale({ env }: Pick<Job, "env">): string | undefined {
  return env?.LANG !== undefined && /^\w[\w.@-]{0,63}$/.test(env.LANG) ? env.LANG : undefined;
}

/** Dates and numbers follow the host's time zone and locale. Scripts cannot read these variables. */
export function getLocaleEnvironment(): Record<string, string> {
  const entries = ["TZ", "LANG", "LC_ALL", "LC_MESSAGES"].map((name) => [name, process.env[name]]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/**
 * Returns `process.env` for a child process that an Agent controls. `PEDELEC_TOKEN` grants access to every Workspace,
 * and `PEDELEC_URL` would direct the Agent's CLI to a service other than its Thread's. `PEDELEC_SECRETS_KEY` decrypts
 * a cluster's secrets.
 */
export function getHostEnvironment(): NodeJS.ProcessEnv {
  const { PEDELEC_TOKEN: _token, PEDELEC_URL: _url, PEDELEC_SECRETS_KEY: _key, ...rest } = process.env;
  return rest;
}
