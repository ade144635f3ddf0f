import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTestClient, createTestWorkspace } from "../support/client.ts";
import { createTempDirectory } from "../support/directories.ts";
import { warmUp } from "../support/warm.ts";

const listFiles = (directory: string) =>
  readdirSync(directory, { recursive: true, encoding: "utf8" })
    .filter((path) => !path.includes(".pedelec-runtime"))
    .sort();

test.each([
  ["broken", { "package.json": "{ not json", "deno.json": "{ nor this" }],
  [
    "valid",
    {
      "package.json": JSON.stringify({ type: "commonjs", dependencies: { alias: "1.0.0" } }),
      "deno.json": JSON.stringify({
        lock: true,
        nodeModulesDir: "auto",
        imports: { alias: "./other.js", "./lib.js": "./other.js" },
      }),
    },
  ],
])("%s configuration in and above the Workspace changes nothing", async (_, configuration) => {
  const files = Object.entries({
    ...configuration,
    "lib.js": "export default 'lib';",
    "other.js": "export default 'other';",
  });
  const parent = createTempDirectory(
    Object.fromEntries([...files, ...files.map(([name, text]) => [`inner/${name}`, text])]),
  );
  const before = listFiles(parent);
  const workspace = await createTestClient().openWorkspace(join(parent, "inner"));
  const script = `import lib from "./lib.js"; import { extname } from "node:path";
    console.log(lib, extname("a.b"), await import("ali" + "as").then(() => "mapped", () => "unknown"));`;
  const expected = { exitCode: 0, stdout: "lib .b unknown\n", stderr: "" };

  expect(await workspace.run(script)).toMatchObject(expected);
  await warmUp(workspace);
  expect(await workspace.run(script)).toMatchObject(expected);
  expect(listFiles(parent)).toEqual(before);
});

test("32 first runs at once on an empty state directory print nothing to stderr", async () => {
  const { workspace } = await createTestWorkspace({}, { maxConcurrentRuns: 32 });
  const numbers = Array.from({ length: 32 }, (_, n) => n);
  const results = await Promise.all(numbers.map((n) => workspace.run(`const n: number = ${n}; console.log(n);`)));
  expect(results).toMatchObject(numbers.map((n) => ({ exitCode: 0, stdout: `${n}\n`, stderr: "" })));
});

test("a Workspace with a comma in its name works, and grants no sibling directory", async () => {
  const name = "q1,q2 résumé#1";
  const parent = createTempDirectory({ "q1/private.txt": "private", [`${name}/lib.ts`]: "export default 'lib';" });
  const workspace = await createTestClient().openWorkspace(join(parent, name));
  const script = `import lib from "./lib.ts";
    Deno.writeTextFileSync("own.txt", lib);
    const attempt = (work: Promise<unknown>) => work.then(() => "open", () => "closed");
    console.log(
      Deno.readTextFileSync("own.txt"),
      await attempt(Deno.readTextFile(${JSON.stringify(join(parent, "q1/private.txt"))})),
      await attempt(Deno.writeTextFile("../q1/new.txt", "")),
    );`;
  const expected = { exitCode: 0, stdout: "lib closed closed\n", stderr: "" };

  expect(await workspace.run(script)).toMatchObject(expected);
  await warmUp(workspace);
  expect(await workspace.run(script)).toMatchObject(expected);
  expect(readdirSync(join(parent, "q1"))).toEqual(["private.txt"]);
});
