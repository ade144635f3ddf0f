import type { Job } from "../../../src/core/run.ts";
import type { PoolOptions } from "../../../src/workers/pool.ts";
import { createPoolFixture } from "../../unit/workers/fixture.ts";

/** A pool whose resolver knows only loopback addresses. `evaluate` calls a function with the body `code`. */
export function createFetchFixture(defaults: Partial<Job>, options: Partial<PoolOptions> = {}) {
  const resolveHostname = async () => [{ address: "127.0.0.1", family: 4 }];
  const fixture = createPoolFixture({ resolveHostname, ...options });
  const evaluate = async (code: string, fields: Partial<Job> = {}) => {
    const script = `export default async () => {
      const getText = (url, init) => fetch(url, init).then((response) => response.text()).catch(describeError);
      const describeError = (error) => error.cause ? error + ": " + error.cause.message : String(error);
      ${code}
    }`;
    const { value } = await fixture.run({ script, input: "", ...defaults, ...fields });
    return JSON.parse(`${value}`);
  };
  return { ...fixture, evaluate };
}
