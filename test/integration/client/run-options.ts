import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { defineRuntimeModule, type RunRecord } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

export function describeRunOptionSuite(createClient: ClientFactory): void {
  describe("run options", () => {
    test("env, stdin, format, input, labels and trackChanges reach the run", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient);
      const records: RunRecord[] = [];
      pedelec.onRun((record) => records.push(record));
      const script = `const fs = require("fs");
        module.exports = (name) => { fs.writeFileSync(name, ""); console.log(process.env.A); return [...fs.readFileSync(0)]; };`;
      const labels = { tenant: "é" };
      const options = { env: { A: "1" }, format: "commonjs", input: "out", labels, trackChanges: true } as const;
      expect(await workspace.run(script, { ...options, stdin: Uint8Array.of(0, 255) })).toMatchObject({
        stdout: "1\n",
        value: [0, 255],
        changes: [{ path: "out", type: "created" }],
      });
      await vi.waitFor(() => expect(records).toMatchObject([{ labels }]));
    });

    test("a CommonJS script requires its Runtime Modules", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const directory = createTempDirectory({
        "double.cjs": "module.exports = (n) => 2 * n;",
        "base.ts": "export const base: number = 21;",
      });
      const runtimeModules = ["double.cjs", "base.ts"].map((file) =>
        defineRuntimeModule({ name: file.split(".")[0], entry: join(directory, file) }),
      );
      const script = 'console.log(require("double")(require("base").base), typeof require("pedelec:tools").callTool)';
      expect(await workspace.run(script, { format: "commonjs", runtimeModules })).toMatchObject({
        stdout: "42 function\n",
        stderr: "",
      });
    });

    test("a run with input resolves when its script throws", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      const result = await workspace.run("export default (text) => { throw new Error(text); }", { input: "thrown" });
      expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("thrown") });
      expect(result).not.toHaveProperty("value");
    });

    test("a Session's runs get its env", async () => {
      const session = await (await openWorkspaceWith(createClient)).workspace.createSession({ env: { A: "session" } });
      expect(await session.call("export default () => Deno.env.toObject()")).toEqual({ A: "session" });
    });

    test("an invalid option is refused by name, and a variable's value is not quoted", async () => {
      const { workspace } = await openWorkspaceWith(createClient);
      for (const [field, options] of [
        ["options.env", { env: { "A=B": "1" } }],
        ["options.env.A", { env: { A: "private\0" } }],
        ["options.env.A", { env: { A: 1 } }],
        ["options.stdin", { stdin: 1 }],
        ["options.stdin.base64", { stdin: { base64: "?" } }],
        ["options.format", { format: "cjs" }],
        ["options.labels.a", { labels: { a: "a".repeat(257) } }],
        ["options.reuse", { input: 1, reuse: true }],
        ["runtimeFullAccess", { runtimeFullAccess: true }],
      ] as const) {
        const error = await workspace.run("", options as object).catch((error) => error);
        expect(error).toMatchObject({ code: "INVALID_INPUT", details: { field } });
        expect(error.message).not.toContain("private");
      }
    });
  });
}
