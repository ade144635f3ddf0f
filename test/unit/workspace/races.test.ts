import { once } from "node:events";
import { readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import { expect, onTestFinished, test } from "vitest";
import { PedelecError } from "../../../src/core/errors.ts";
import { LocalFiles } from "../../../src/workspace/files.ts";
import { createTempDirectory } from "../../support/directories.ts";

/** Renames the directory and the symlink to `box` alternately. An upload may create its own `box` in between. */
const SWAPPER = `
  const { renameSync } = require("node:fs");
  const { parentPort, workerData: root } = require("node:worker_threads");
  parentPort.postMessage("started");
  for (let strayCount = 0; ; ) {
    for (const name of ["real", "link"]) {
      for (;;) {
        try { renameSync(root + "/" + name, root + "/box"); break; }
        catch { renameSync(root + "/box", root + "/stray" + strayCount++); }
      }
      renameSync(root + "/box", root + "/" + name);
    }
  }`;

test.runIf(process.platform === "linux")(
  "swapping a directory for a symlink never lets a method escape the Workspace",
  async () => {
    const outside = createTempDirectory({ data: "secret", "only-outside": "" });
    const workspace = createTempDirectory({ "real/data": "inside" });
    symlinkSync(outside, join(workspace, "link"));
    const swapper = new Worker(SWAPPER, { eval: true, workerData: workspace });
    onTestFinished(async () => void (await swapper.terminate()));
    await once(swapper, "message");

    const files = new LocalFiles(createTempDirectory());
    const seen = new Set<string>();
    const recordError = (error: unknown): void => {
      if (!(error instanceof PedelecError)) throw error;
      seen.add(error.code);
    };
    for (
      let iteration = 0;
      iteration < 500 || !seen.has("inside") || !seen.has("WORKSPACE_ACCESS_DENIED");
      iteration++
    ) {
      await Promise.all([
        files
          .readFile({ workspace, path: "box/data" })
          .then((bytes) => seen.add(Buffer.from(bytes).toString()), recordError),
        files
          .list({ workspace, path: "box" }, "files")
          .then((paths) => paths.map((path) => seen.add(path)), recordError),
        iteration % 10 === 0 &&
          files.uploadFile({ workspace, path: "box/upload" }, Buffer.from("x")).catch(recordError),
        iteration % 10 === 5 &&
          files.list({ workspace, path: "." }, "files").then((all) => all.map((p) => seen.add(p))),
      ]);
    }

    expect([...seen].filter((text) => /secret|only-outside/.test(text))).toEqual([]);
    expect(readdirSync(outside).sort()).toEqual(["data", "only-outside"]);
    expect(readFileSync(join(outside, "data"), "utf8")).toBe("secret");
  },
);

test.runIf(process.platform === "linux")("no file descriptor leaks, even after errors", async () => {
  const workspace = createTempDirectory({ "a/b/c": "" });
  const files = new LocalFiles(createTempDirectory());
  const before = readdirSync("/proc/self/fd").length;
  for (const path of [".", "a", "a/b/c", "a/b/c/d", "a/missing/x"]) {
    await Promise.allSettled([
      files.readFile({ workspace, path }),
      files.list({ workspace, path }, "files"),
      files.uploadFile({ workspace, path }, Buffer.from("x")),
    ]);
  }
  expect(readdirSync("/proc/self/fd").length).toBeLessThanOrEqual(before);
});
