import { findUncoveredHost } from "../core/host-patterns.ts";
import type { Secret } from "../core/run.ts";
import { validateSecrets } from "../core/run-options.ts";
import { createInvalidInputError } from "../core/validators.ts";

type Secrets = Readonly<Record<string, Secret>>;

/** The part of a Thread's secrets that is stored: each one's hosts, by name. */
export type SecretHosts = Record<string, readonly string[]>;

export function omitSecretValues(secrets: Secrets): SecretHosts {
  return Object.fromEntries(Object.entries(secrets).map(([name, { hosts }]) => [name, hosts]));
}

/** A Thread's secrets. Their values are only in the memory of the process that was given them. */
export class ThreadSecrets {
  readonly #declaredHosts: Map<string, readonly string[]>;
  #current: Secrets | undefined;

  constructor(secretHosts: SecretHosts | undefined) {
    const entries = Object.entries(secretHosts ?? {});
    this.#declaredHosts = new Map(entries);
    this.#current = secretHosts && Object.fromEntries(entries.map(([name, hosts]) => [name, { value: "", hosts }]));
  }

  /** A secret that this process has not been given has an empty value. */
  get current(): Secrets | undefined {
    return this.#current;
  }

  /** Throws `INVALID_INPUT` for a name or a host that the Thread was not created with. */
  update(secrets: Secrets): void {
    for (const [name, { hosts }] of Object.entries(secrets)) {
      const declaredHosts = this.#declaredHosts.get(name);
      if (!declaredHosts)
        throw createInvalidInputError("options.secrets", "names that the Thread was created with", name);
      const newHost = findUncoveredHost(hosts, declaredHosts);
      if (newHost !== undefined)
        throw createInvalidInputError(
          `options.secrets.${name}.hosts`,
          "hosts that the secret was created with",
          newHost,
        );
    }
    const merged = { ...this.#current, ...secrets };
    // The limit on size applies to the values of all calls together.
    validateSecrets(Object.fromEntries(Object.entries(merged).filter(([, { value }]) => value)), "options.secrets");
    this.#current = merged;
  }
}
