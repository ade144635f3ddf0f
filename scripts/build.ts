import { chmod, cp, readFile } from "node:fs/promises";
import { execa } from "execa";
import { buildIfChanged } from "./build-cache.ts";
import { bundleHost } from "./bundle.ts";
import { writeNotices } from "./notices.ts";
import { writeNpmIgnore } from "./npm-ignore.ts";
import { bundlePrograms } from "./programs.ts";

const { bin } = JSON.parse(await readFile("package.json", "utf8")) as { bin: Record<string, string> };
const binPaths = Object.values(bin);

await buildIfChanged(async () => {
  const programMetafiles = await bundlePrograms();
  await cp("src/cluster/lua", "dist/lua", { recursive: true });
  for (const project of [".", "plugin"]) {
    const { failed } = await execa("tsc", ["-p", project], { preferLocal: true, stdio: "inherit", reject: false });
    // tsc has printed its diagnostics, which a stack trace would obscure.
    if (failed) process.exit(1);
  }
  await writeNotices([...programMetafiles, ...(await bundleHost())]);
  await Promise.all(binPaths.map((path) => chmod(path, 0o755)));
  await writeNpmIgnore(binPaths);
});
