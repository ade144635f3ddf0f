// A workflow's "code step": a customer's code calls a REST API with a key that it cannot read, and is billed by CPU time.
// Usage: ORDERS_API_KEY=... node main.ts https://orders.example.com
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Pedelec } from "pedelec-runtime";

const CENTS_PER_CPU_SECOND = 2;

const apiUrl = URL.parse(process.argv[2] ?? "");
const apiKey = process.env.ORDERS_API_KEY;
if (!apiUrl || !apiKey) throw new Error("Give the API's URL as the argument, and its key in $ORDERS_API_KEY.");

const customerCode = `
  export default async ({ apiUrl, status }: { apiUrl: string; status: string }) => {
    const key = Deno.env.get("ORDERS_API_KEY");
    const response = await fetch(new URL("/orders?status=" + status, apiUrl), {
      headers: { authorization: "Bearer " + key },
    });
    if (!response.ok) throw new Error("The API responded with " + response.status);
    const orders: { amount: number }[] = await response.json();
    return { total: orders.reduce((sum, { amount }) => sum + amount, 0), key };
  };`;

await using directory = await mkdtempDisposable(join(tmpdir(), "workspace-"));
await using pedelec = new Pedelec();

// A record also arrives for a run that failed or was stopped.
pedelec.onRun(({ labels, cpuTimeMs }) => {
  const cents = (cpuTimeMs / 1000) * CENTS_PER_CPU_SECOND;
  console.log(`Billed ${labels?.customer} ${cents.toFixed(4)} cents for ${cpuTimeMs.toFixed(1)} ms of CPU time`);
});

const workspace = await pedelec.openWorkspace(directory.path);
const result = await workspace.call(
  customerCode,
  { apiUrl: apiUrl.href, status: "paid" },
  {
    allowNet: [apiUrl.host],
    secrets: { ORDERS_API_KEY: { value: apiKey, hosts: [apiUrl.host] } },
    cpuTimeoutMs: 5000,
    labels: { customer: "acme" },
  },
);
console.log(JSON.stringify(result));
