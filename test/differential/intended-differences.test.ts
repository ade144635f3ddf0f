import { expect, test } from "vitest";
import { createTestClient, createTestWorkspace } from "../support/client.ts";
import { createTempDirectory } from "../support/directories.ts";

test("a package.json above the Workspace affects neither the module system nor resolution", async () => {
  const parent = createTempDirectory({
    "package.json": JSON.stringify({ name: "outer", type: "module", exports: "./workspace/a.js" }),
    "workspace/a.js": "exports.v = 1;",
  });
  const workspace = await createTestClient().openWorkspace(`${parent}/workspace`);
  const script = `import { createRequire } from "node:module";
    const require = createRequire(import.meta.url);
    console.log(require("./a.js"));
    try { require("outer"); } catch { console.log("not found"); }`;
  expect(await workspace.run(script)).toMatchObject({ stdout: "{ v: 1 }\nnot found\n", exitCode: 0 });
});

test("one module can import a file with two types", async () => {
  const { workspace } = await createTestWorkspace({ "a.json": "[1]" });
  const script = `import value from "./a.json" with { type: "json" };
    import text from "./a.json" with { type: "text" };
    console.log(value, typeof text);`;
  expect(await workspace.run(script)).toMatchObject({ stdout: "[ 1 ] string\n", exitCode: 0 });
});
