import { once } from "node:events";
import { onTestFinished } from "vitest";
import { Pedelec } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "../cli/command.ts";

/** With characters that mean something in an address. */
export const TOKEN = "a+token/for=the&browser";

/** A real `pedelec serve` over `root`, and a client of it. */
export async function startServeCommand(root: string, ...flags: string[]) {
  const env = { PEDELEC_HOME: createTempDirectory(), PEDELEC_TOKEN: TOKEN };
  const child = pedelec(["serve", "--port", "0", "--workspace-root", root, ...flags], { env });
  const [line] = await Promise.race([
    once(child.stdout, "data"),
    child.then(({ stderr }) => Promise.reject(new Error(`The service ended: ${stderr}`))),
  ]);
  const url = String(line).trim();
  const client = new Pedelec({ url, token: TOKEN });
  onTestFinished(() => client.close({ drainMs: 0 }));
  const stop = async () => {
    child.kill("SIGTERM");
    await child;
  };
  return { url, client, stop };
}
