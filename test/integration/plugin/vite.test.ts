import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pedelecVitePlugin } from "pedelec-runtime/vite";
import * as vite8 from "vite";
import * as vite7 from "vite7";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { bundleModule } from "../../../src/modules/bundle.ts";
import { createTestWorkspace } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";

const MAIN = `import { defineRuntimeModule as define } from "pedelec-runtime";
import * as all from "@kaoruisaac/pedelec";
export const a = define({ name: "a", entry: "./entry.ts" });
export const b = all.defineRuntimeModule({ name: "b", entry: \`@/entry.ts\` });
export const c = ((define) => define({ entry: "./shadowed" }))((x) => x);`;

function createProject(main = MAIN, file = "main.ts") {
  const root = createTempDirectory();
  const writeFile = (name, text) => {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), text);
  };
  writeFile(file, main);
  writeFile("sdk.js", "export const defineRuntimeModule = (x) => x;");
  writeFile("shape.ts", "export interface Shape { side: number }");
  writeFile("entry.ts", `import type { Shape } from "./shape"; export const area = (s: Shape): number => s.side ** 2;`);
  const sdk = join(root, "sdk.js");
  const compiler = {
    name: "compiler",
    transform: (code, id) => (id.endsWith(".hex") ? `${Buffer.from(code, "hex")}` : null),
  };
  const config = {
    root,
    configFile: false,
    logLevel: "silent",
    plugins: [pedelecVitePlugin(), compiler],
    resolve: { alias: { "@": root, "pedelec-runtime": sdk, "@kaoruisaac/pedelec": sdk } },
    server: { middlewareMode: true, ws: false },
    build: { write: false, lib: { entry: file, formats: ["es"], fileName: "out" } },
  };
  return { root, writeFile, config };
}

async function buildAndImport(vite, config) {
  const { code } = (await vite.build(config))[0].output[0];
  return import(`data:text/javascript;base64,${Buffer.from(code).toString("base64")}`);
}

describe.each([vite7, vite8])("Vite $version", (vite) => {
  test.each([
    ["main.tsx", MAIN],
    ["main.hex", Buffer.from(MAIN).toString("hex")],
  ])("builds %s into modules that run", async (file, main) => {
    const { root, config } = createProject(main, file);
    const { a, b, c } = await buildAndImport(vite, config);
    expect(JSON.stringify(a)).not.toContain(root);
    expect(b.prepared).toEqual(a.prepared);
    expect(c).toEqual({ entry: "./shadowed" });
    const { workspace } = await createTestWorkspace({});
    const script = `import { area } from "a"; console.log(area({ side: 3 }));`;
    expect((await workspace.run(script, { runtimeModules: [defineRuntimeModule(a)] })).stdout).toBe("9\n");
  });

  test("prepares packages from a .js file, identically in two checkouts", async () => {
    const buildCheckout = () => {
      const { config, writeFile } = createProject(
        MAIN.replace("./entry.ts", "old").replace("@/entry.ts", "new/sub"),
        "main.js",
      );
      writeFile("node_modules/old/package.json", '{ "name": "old", "main": "lib.js" }');
      writeFile("node_modules/old/lib.js", "exports.one = 1;");
      const exports = { "./sub": { types: "./types/x.d.ts", import: "./out/x.mjs" } };
      writeFile("node_modules/new/package.json", JSON.stringify({ name: "new", exports }));
      writeFile("node_modules/new/out/x.mjs", 'import { one } from "old"; export const two = one + 1;');
      writeFile("node_modules/new/types/x.d.ts", "/** A pair. */ export declare const two: 2;");
      return buildAndImport(vite, config);
    };
    const { a, b } = await buildCheckout();
    expect(await buildCheckout()).toMatchObject({ a, b });
    expect(b.prepared.types).toContain("A pair.");
    const { workspace } = await createTestWorkspace();
    const script = 'import { one } from "a"; import { two } from "b"; console.log(one, two);';
    expect((await workspace.run(script, { runtimeModules: [a, b].map(defineRuntimeModule) })).stdout).toBe("1 2\n");
  });

  test("bundles a package that has a browser build as plain Node does", async () => {
    const main = MAIN.replace("./entry.ts", "dual").replace("@/entry.ts", "server-only");
    const { root, config, writeFile } = createProject(main);
    writeFile("node_modules/dual/package.json", '{ "main": "node.js", "browser": "browser.js" }');
    writeFile("node_modules/dual/node.js", "exports.title = 1;");
    writeFile("node_modules/dual/browser.js", "exports.title = document.title;");
    writeFile(
      "node_modules/server-only/package.json",
      '{ "exports": { "node": "./node.js", "types": "./node.d.ts" } }',
    );
    writeFile("node_modules/server-only/node.js", "exports.port = 1;");
    writeFile("node_modules/server-only/node.d.ts", "export const port: number;");
    const { a, b } = await buildAndImport(vite, config);
    const bundleInNode = async (specifier) => (await bundleModule({ name: "m", specifier, from: root })).text;
    expect([a.prepared.code, b.prepared.code]).toEqual([await bundleInNode("dual"), await bundleInNode("server-only")]);
  });

  test("reloads in dev once a dependency that was invalid from the start is fixed", async () => {
    const { config, writeFile } = createProject();
    writeFile("entry.ts", 'export * from "./dependency.ts";');
    writeFile("dependency.ts", "export const = ;");
    const server = await vite.createServer(config);
    onTestFinished(() => server.close());
    const send = vi.spyOn(server.ws, "send");
    await expect(server.transformRequest("/main.ts")).rejects.toThrow(/dependency\.ts:1:/);
    const fixAndListMessages = () => {
      writeFile("dependency.ts", "export const fixed = 1;");
      return send.mock.calls.flat();
    };
    await expect.poll(fixAndListMessages, { interval: 200 }).toContainEqual({ type: "full-reload" });
    expect((await server.transformRequest("/main.ts")).code).toContain("fixed");
  });

  test("rejects a computed entry, with file and line", async () => {
    const { config } = createProject(MAIN.replace('"./entry.ts"', "String(1)"));
    await expect(vite.build(config)).rejects.toThrow(/main\.ts:3: .*string literal/);
  });

  test("rebuilds in watch mode after a type-only edit", async () => {
    const { config, writeFile } = createProject();
    let builtCode = "";
    const reader = {
      name: "reader",
      generateBundle: (_, bundle) => {
        builtCode = Object.values(bundle)[0].code;
      },
    };
    const watcher = await vite.build({
      ...config,
      plugins: [...config.plugins, reader],
      build: { ...config.build, write: true, watch: {} },
    });
    onTestFinished(() => watcher.close());
    await expect.poll(() => builtCode).toContain("side: number");
    // The watcher emits no ready event, so the edit is repeated.
    const editAndGetCode = () => {
      writeFile("shape.ts", "export interface Shape { side: number; colour?: string }");
      return builtCode;
    };
    await expect.poll(editAndGetCode, { interval: 500 }).toContain("colour");
  });

  test("rebuilds in dev after a type-only edit", async () => {
    const { config, writeFile } = createProject();
    const server = await vite.createServer(config);
    onTestFinished(() => server.close());
    const getServedCode = async () => (await server.transformRequest("/main.ts")).code;
    expect(await getServedCode()).toContain("side: number");
    // An edit made before the watcher is ready is missed, so it is repeated.
    const editAndGetCode = async () => {
      const code = await getServedCode();
      writeFile("shape.ts", "export interface Shape { side: number; colour?: string }");
      return code;
    };
    await expect.poll(editAndGetCode, { interval: 200 }).toContain("colour");
  });
});
