import type { TimedOperation } from "../timing.ts";
import { createRunOperation, type Feature, type FeatureContext } from "./feature.ts";

const SECRET_VALUE = "sk-0123456789abcdef";

/** `expression` may use the constant `api`, and must evaluate to `expectedValue`. */
function createFetchRun(
  context: FeatureContext,
  expression: string,
  expectedValue: unknown,
  hasSecret = false,
): TimedOperation {
  const allowNet = [context.apiHost];
  const script = `const api = "http://${context.apiHost}"; console.log(${expression});`;
  const secrets = hasSecret ? { API_KEY: { value: SECRET_VALUE, hosts: allowNet } } : undefined;
  return createRunOperation(context, { script, allowNet, secrets }, { stdout: `${expectedValue}\n` });
}

/** Fetches `count` repetitions of the expression `text`, and compares the body with what the script sent. */
function createEchoRun(context: FeatureContext, text: string, count: number, hasSecret: boolean): TimedOperation {
  const response = `await fetch(api + "/repeat/${count}", { headers: { "x-text": ${text} } })`;
  return createFetchRun(context, `(await (${response}).text()) === (${text}).repeat(${count})`, true, hasSecret);
}

export const NETWORK_FEATURES: Feature[] = [
  {
    name: "fetch:download",
    size: 2000,
    unit: "KiB",
    prepare: (context) => createEchoRun(context, '"x".repeat(1024)', context.size, false),
  },
  {
    name: "fetch:upload",
    size: 2000,
    unit: "KiB",
    prepare(context) {
      const response = `await fetch(api, { method: "POST", body: new Uint8Array(${context.size * 1024}) })`;
      return createFetchRun(context, `await (${response}).text()`, context.size * 1024);
    },
  },
  {
    name: "fetch:requests",
    size: 50,
    unit: "requests",
    prepare(context) {
      const requests = `Array.from({ length: ${context.size} }, async () => (await fetch(api)).text())`;
      return createFetchRun(context, `(await Promise.all(${requests})).join("")`, "0".repeat(context.size));
    },
  },
  {
    name: "secrets:prefixes",
    size: 1000,
    unit: "KiB",
    prepare: (context) => createEchoRun(context, `"${SECRET_VALUE.slice(0, 16)}".repeat(64)`, context.size, true),
  },
  {
    name: "secrets:echoes",
    size: 10_000,
    unit: "echoes",
    prepare: (context) => createEchoRun(context, 'Deno.env.get("API_KEY") + ","', context.size, true),
  },
];
