import { deserializeError, type ErrorData, PedelecError } from "../../../core/errors.ts";

/** Longer than the service waits for a cancelled run to end. */
const TIMEOUT_MS = 10_000;

type Query = Record<string, string | number | boolean | undefined>;

/** The service's HTTP API. A method rejects with a `PedelecError` only if the service itself has responded. */
export class ServiceApi {
  readonly #token: string;

  constructor(token: string) {
    this.#token = token;
  }

  /** Resolves to the `result` of a response of the form `{ ok, result }`. */
  async fetchResult<Result>(path: string, query: Query = {}, method = "GET"): Promise<Result> {
    return (await this.fetchJson<{ result: Result }>(path, query, method)).result;
  }

  /** `path` is relative to the page, which a proxy may serve below a prefix. */
  async fetchJson<Body>(path: string, query: Query = {}, method = "GET"): Promise<Body> {
    // `fetch` throws on such a header value, which would be mistaken for a network error.
    if (/[^ -~]/.test(this.#token)) throw new PedelecError("UNAUTHORIZED", "A token has only ASCII characters.");
    const parameters = Object.entries(query).flatMap(([name, value]) =>
      value === undefined ? [] : [[name, String(value)]],
    );
    const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
      method,
      headers: { authorization: `Bearer ${this.#token}` },
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const body: unknown = await response.json();
    if (response.ok) return body as Body;
    const { error } = body as { error?: ErrorData };
    throw error?.code ? deserializeError(error) : new Error(`${path} responded with status ${response.status}.`);
  }
}

export function getRunPath(runId: string): string {
  return `v1/runs/${encodeURIComponent(runId)}`;
}
