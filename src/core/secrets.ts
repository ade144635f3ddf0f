import type { EnvironmentSettings } from "./run.ts";

export const PLACEHOLDER_PATTERN: RegExp = /pedelec-secret-\w+-placeholder/g;

/** No encoding of URLs, JSON or HTML changes a placeholder. */
export function createPlaceholder(secretName: string): string {
  return `pedelec-secret-${secretName}-placeholder`;
}

/** Returns `env` with a variable for each secret. */
export function addPlaceholders({ env, secrets }: EnvironmentSettings): EnvironmentSettings["env"] {
  if (!secrets) return env;
  return { ...env, ...Object.fromEntries(Object.keys(secrets).map((name) => [name, createPlaceholder(name)])) };
}
