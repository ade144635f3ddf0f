import { cpSync, mkdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import manifest from "../../../package.json" with { type: "json" };
import { listFilesRecursively } from "../../../scripts/build-cache.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { describeWith } from "../../support/programs.ts";
import { startTestRedis } from "../../support/redis.ts";
import { getBinPath, Page } from "../docs/page.ts";

/** Packs this checkout into a directory named as a clone is, and gives the tarball's path. */
async function pack(parent: string): Promise<string> {
  const clone = join(parent, manifest.name);
  mkdirSync(clone);
  // The other tests are using `dist`, which must not be built again under them.
  await execa("npm", ["pack", "--ignore-scripts", "--pack-destination", clone]);
  return join(clone, `${manifest.name}-${manifest.version}.tgz`);
}

test("the tarball passes publint and attw, and holds nothing needless", async () => {
  const directory = createTempDirectory();
  const tarball = await pack(directory);
  await execa(getBinPath("publint"), ["run", tarball, "--strict"]);
  await execa(getBinPath("attw"), [tarball, "--profile", "esm-only"]);

  await execa("tar", ["-xzf", tarball], { cwd: directory });
  const root = join(directory, "package");
  const paths = (await listFilesRecursively(root)).map((path) => relative(root, path));
  const outside = paths.filter((path) => !path.startsWith("dist/")).sort();
  expect(outside).toEqual(["CHANGELOG.md", "LICENSE", "README.md", "package.json", "schema/config.json"]);
  // The bundles contain these layers.
  expect(paths.filter((path) => /^dist\/(cluster|embedded|mcp|server|service|threads)\//.test(path))).toEqual([]);

  const code = paths
    .filter((path) => /\.(c?js|d\.ts)$/.test(path))
    .map((path) => readFileSync(join(root, path), "utf8"));
  const isUsed = (name: string) =>
    code.some((text) => new RegExp(`(from |import\\(|resolve\\(|[rR]equire\\w*\\()"${name}["/]`).test(text));
  expect(Object.keys(manifest.dependencies).filter((name) => !isUsed(name))).toEqual([]);

  const notices = readFileSync(join(root, "dist/LICENSES.txt"), "utf8");
  for (const name of ["commander", "uplot", "cjs-module-lexer"]) expect(notices).toContain(`=== ${name} ===`);
});

describeWith("redis-server", "an installation of the tarball", () => {
  test("does what the README says, and all else, without install scripts", { timeout: 480_000 }, async () => {
    const parent = createTempDirectory();
    await pack(parent);
    const project = join(parent, "project");
    cpSync("test/e2e/package/project", project, { recursive: true });
    cpSync("examples/modules/greet.ts", join(project, "greet.ts"));
    const page = new Page("README.md", project);
    page.saveFile(
      "package.json",
      JSON.stringify({ type: "module", devDependencies: { vite: manifest.devDependencies.vite } }),
    );
    Object.assign(page.env, { npm_config_ignore_scripts: "true", npm_config_prefer_offline: "true" });

    await page.runShell();
    const first = page.takeBlock("js");
    page.saveFile("first.mjs", first);
    await page.runShell("node first.mjs", first);
    expect(await page.runShell()).toContain(join(project, "node_modules/@deno"));

    // No `skipLibCheck`, and no types but those that the package brings.
    await page.runShell(
      `${getBinPath("tsc")} --strict --module nodenext --types node --outDir . consumer.ts vite.config.ts`,
    );

    const { url: redis } = await startTestRedis();
    const [{ readyLine: url }] = await Promise.all([
      page.start(/^http:/, "pedelec serve --port 0"),
      page.start(/./, `pedelec worker --redis ${redis} --workspace-root .`),
    ]);
    const report = await page.runShell(`PEDELEC_TOKEN=$(pedelec token) node consumer.js ${url} ${redis}`);
    expect(JSON.parse(report)).toEqual({
      embedded: "Hello, embedded!",
      served: "Hello, served!",
      cluster: "Hello, cluster!",
      check: "TYPE_CHECK_FAILED",
      "pedelec-ts-runtime": expect.stringContaining("function greet(name: string): string"),
      "pedelec-deno": "42\n",
    });

    const html = await (await fetch(url)).text();
    const assets = [...html.matchAll(/(?:src|href)="([^"]+)"/g)].map(([, path]) => path);
    expect(assets).toContain("page.js");
    for (const path of assets) expect((await fetch(new URL(path, url))).status, path).toBe(200);

    expect(await page.runShell("vite build --logLevel error && cat dist/assets/*.js")).toContain(
      "function greet(name: string)",
    );
    expect(
      await page.runShell('pedelec mcp --workspace . <<< \'{"jsonrpc":"2.0","id":1,"method":"tools/list"}\''),
    ).toContain('"name":"run"');
  });
});
