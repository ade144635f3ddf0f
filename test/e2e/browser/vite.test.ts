import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { execa } from "execa";
import { build, createServer, preview } from "vite";
import { expect, onTestFinished, test, vi } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { describeInChromium } from "./chromium.ts";
import { startServeCommand, TOKEN } from "./served.ts";

vi.setConfig({ testTimeout: 180_000 });

const CSV = `bike,rides,km\n"north-1",2,19.75\n"harbour-2",2,25\n"old town, east",1,3.5\n`;
const LISTEN = { host: "127.0.0.1", port: 0 };

/** A copy of the example with the package installed in it, as an application has it. */
function createApplication(): { root: string; logLevel: "error" } {
  const root = createTempDirectory({ "package.json": `{ "type": "module" }` });
  cpSync("examples/vite", root, { recursive: true, filter: (path) => !/(exports|dist|node_modules)$/.test(path) });
  const installed = join(root, "node_modules/pedelec-runtime");
  for (const name of ["package.json", "dist"]) cpSync(name, join(installed, name), { recursive: true });
  symlinkSync(resolve("node_modules"), join(installed, "node_modules"));
  symlinkSync(resolve("node_modules/vite"), join(root, "node_modules/vite"));
  return { root, logLevel: "error" };
}

const VITE_MODES = {
  "vite dev": async (config) => (await createServer({ ...config, server: LISTEN })).listen(),
  "a production build": async (config) => {
    await build(config);
    return preview({ ...config, preview: LISTEN });
  },
};

describeInChromium("the Vite example", (openTab) => {
  test.each(Object.keys(VITE_MODES))("exports under %s", async (mode) => {
    const config = createApplication();
    const vite = await VITE_MODES[mode](config);
    onTestFinished(() => vite.close());
    const { origin } = new URL(vite.resolvedUrls.local[0]);
    const workspace = join(config.root, "workspace");
    const { url, client } = await startServeCommand(workspace, "--allow-origin", origin);

    const { page, errors } = await openTab();
    await page.goto(origin);
    await page.getByLabel("Service").fill(url);
    const exportWith = async (token) => {
      await page.getByLabel("Token").fill(token);
      await page.getByRole("button", { name: "Export" }).click();
    };
    const download = page.waitForEvent("download").catch(() => undefined);
    await exportWith(await client.createToken({ workspace }));
    await expect.poll(() => page.textContent("output")).toBe("Exported 5 rides to rides.csv");
    expect(readFileSync(await (await download).path(), "utf8")).toBe(CSV);
    expect(readFileSync(join(workspace, "exports/rides.csv"), "utf8")).toBe(CSV);
    expect(errors).toEqual([]);

    writeFileSync(join(workspace, "rides.json"), JSON.stringify([1.1, 2.2].map((km) => ({ bike: "a", km }))));
    // In one task, so that the second export cannot end before the text is read.
    const progressText = await page.evaluate(() => {
      document.querySelector("button").click();
      return document.querySelector("output").value;
    });
    expect(progressText).toBe("Exporting…");
    await expect.poll(() => page.textContent("output")).toBe("Exported 2 rides to rides.csv");
    expect(readFileSync(join(workspace, "exports/rides.csv"), "utf8")).toBe('bike,rides,km\n"a",2,3.3\n');

    await exportWith("wrong");
    await expect.poll(() => page.textContent("output")).toMatch(/^UNAUTHORIZED: /);
  });
});

describeInChromium("the SDK in a page", (openTab) => {
  test("streams, cancels, moves files and answers tools, from an allowed origin alone", async () => {
    const config = createApplication();
    writeFileSync(join(config.root, "src/main.ts"), `import * as sdk from "pedelec-runtime"; globalThis.sdk = sdk;`);
    const vite = await VITE_MODES["a production build"](config);
    onTestFinished(() => vite.close());
    const { origin } = new URL(vite.resolvedUrls.local[0]);
    const { url } = await startServeCommand(createTempDirectory(), "--allow-origin", origin);
    const { page, errors } = await openTab();
    await page.goto(origin);

    const options = { url, token: TOKEN };
    const seen = await page.evaluate(async (options) => {
      const { Pedelec, defineTool } = globalThis.sdk;
      const pedelec = new Pedelec(options);
      const workspace = await pedelec.openWorkspace(".");
      await workspace.uploadFile(new File(["héllo"], "a.txt"));
      const controller = new AbortController();
      const { code, details } = await workspace
        .run(`console.log(Deno.readTextFileSync("a.txt")); for (;;);`, {
          signal: controller.signal,
          onStdout: () => controller.abort(),
        })
        .catch((error) => error);
      const tool = defineTool({ name: "title", description: "Title.", argsSchema: {}, handler: () => document.title });
      const { sessionId } = await workspace.createSession({ skills: { tools: [tool] } });
      return { sessionId, code, stdout: details.stdout, text: await workspace.readFile("a.txt") };
    }, options);
    expect(seen).toMatchObject({ code: "DENO_EXECUTION_CANCELLED", stdout: "héllo\n", text: "héllo" });
    const env = { PEDELEC_URL: url, PEDELEC_TOKEN: TOKEN };
    const agent = ["dist/agent-cli/main.cjs", "--thread-id", seen.sessionId, "tool", "title", "{}"];
    expect((await execa(process.execPath, agent, { env })).stdout).toContain("Rides");
    expect(errors).toEqual([]);

    const getConnectionError = (given) =>
      page.evaluate(async (given) => {
        try {
          await new globalThis.sdk.Pedelec(given).stats();
        } catch ({ code, message }) {
          return `${code}: ${message}`;
        }
      }, given);
    expect(await getConnectionError({})).toMatch(/^INVALID_INPUT: In a browser/);
    await page.goto(origin.replace("127.0.0.1", "localhost"));
    expect(await getConnectionError(options)).toMatch(/^UNAUTHORIZED: .*--allow-origin/);
  });
});

test("the browser bundle holds no Node, Vite or TypeScript code", async () => {
  const config = createApplication();
  // Without tree shaking, so that this covers the whole entry and not only what the example uses.
  const { output } = await build({
    ...config,
    // A prepared module's code is text that only Deno runs.
    plugins: [
      {
        name: "omit-prepared-code",
        enforce: "post",
        transform: (code) => code.replace(/"code":\s*"(?:[^"\\]|\\.)*"/, '"code":""'),
      },
    ],
    build: { write: false, modulePreload: false, rollupOptions: { treeshake: false } },
  });
  const chunks = output.filter(({ type }) => type === "chunk");
  const sources = chunks.flatMap(({ moduleIds }) => moduleIds).map((id) => relative(config.root, id));
  expect(sources).toContain("node_modules/pedelec-runtime/dist/sdk/pedelec.js");
  const allowed = [
    /^(index\.html|src\/(main|export)\.ts$)/,
    /^node_modules\/pedelec-runtime\/dist\/(index\.js|sdk\/|core\/)/,
    // The text decoder, and the few lines that Vite adds to any application which loads a chunk on demand.
    /\/node_modules\/@exodus\/bytes\//,
    /vite\/preload-helper\.js$/,
    /\/node_modules\/(@opentelemetry\/api|mime)\//,
  ];
  expect(sources.filter((source) => !allowed.some((pattern) => pattern.test(source)))).toEqual([]);
  const code = chunks.map((chunk) => chunk.code).join("\n");
  expect(code).not.toMatch(/["'`]node:|\brequire\(|\bprocess\.\w|\bBuffer\./);
  expect(code).not.toContain(config.root);
});
