import { execa } from "execa";
import { onTestFinished } from "vitest";
import { createTempDirectory } from "../support/directories.ts";

const BUILT_PACKAGE = new URL("../../dist/index.js", import.meta.url);

/** Runs `body` in a Node process of its own, with `pedelec` and a `workspace` on `directory` in scope. */
export function startHost(directory: string, body: string) {
  const input = `
    import { Pedelec } from ${JSON.stringify(BUILT_PACKAGE)};
    const pedelec = new Pedelec({ home: ${JSON.stringify(createTempDirectory())} });
    const workspace = await pedelec.openWorkspace(${JSON.stringify(directory)});
    ${body}`;
  const host = execa(process.execPath, ["--input-type=module"], { input, reject: false });
  onTestFinished(async () => {
    host.kill("SIGKILL");
    await host;
  });
  return host;
}
