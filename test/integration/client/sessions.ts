import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { createExpectedFailure, createModule, createTool, createToolCallScript, openWithAgent } from "./agent.ts";
import { type ClientFactory, openWorkspaceWith } from "./harness.ts";

export function describeSessionSuite(createClient: ClientFactory): void {
  describe("Sessions", () => {
    test("the documented declaration, commands and direct runs work", { timeout: 180_000 }, async () => {
      const source = `export async function buildManifest(): Promise<string> { console.log("built"); return "m"; }`;
      const entry = join(createTempDirectory({ "project-tools.ts": source }), "project-tools.ts");
      const { pedelec, cli } = await openWithAgent(createClient);
      const description = "Utilities for project data processing.";
      const usage = `import { buildManifest } from "project-tools";`;
      const projectTools = defineRuntimeModule({
        name: "project-tools",
        description,
        entry,
        usage,
        preferStdinExecution: true,
      });
      const guidance = "Use project-tools for project data tasks.";
      const session = await pedelec.createSession({ skills: { guidance, tools: [], runtimeModules: [projectTools] } });
      const { workspace, hostContext, hostContextText } = session;

      expect(workspace.path).toBeNull();
      expect(hostContext).toMatchObject({
        guidance,
        tools: [],
        runStdinCommand: `pedelec-ts-runtime --thread-id ${session.sessionId} run -`,
      });
      expect(hostContext.modules).toEqual([
        { name: "project-tools", description, usage, types: expect.any(String), preferredExecution: "stdin" },
      ]);
      const { types } = hostContext.modules[0];
      for (const part of [guidance, usage, types, hostContext.runFileCommand, "report the failure"])
        expect(hostContextText).toContain(part);
      expect(await workspace.readFile(types)).toContain("buildManifest(): Promise<string>");
      expect((await cli(session, ["types", "project-tools"])).stdout).toContain("buildManifest(): Promise<string>");

      const script = `${usage} await buildManifest();`;
      await workspace.uploadFile(script, "scripts/task.ts");
      for (const name of ["pedelec-ts-runtime", "pedelec-deno"]) {
        expect((await cli(session, ["run", "scripts/task.ts"], "", name)).stdout).toBe("built");
        expect((await cli(session, ["run", "-"], 'console.log("stdin-ok");', name)).stdout).toBe("stdin-ok");
      }
      const runtimeModules = [defineRuntimeModule({ name: "project-tools", entry })];
      expect((await workspace.run(script, { runtimeModules })).stdout).toBe("built\n");
      await workspace.uploadFile('{"items":[1,2]}', "data.json");
      const counted = await workspace.run(`
        const data = JSON.parse(await Deno.readTextFile("data.json"));
        console.log(JSON.stringify({ count: data.items.length }));`);
      expect(JSON.parse(counted.stdout)).toEqual({ count: 2 });
      expect(await workspace.listFiles()).toEqual(["data.json", "scripts/task.ts"]);
    });

    test("scopes never inherit, in either direction or between Threads, while runs overlap", async () => {
      const { workspace, run } = await openWithAgent(createClient, {}, { maxConcurrentRuns: 4 });
      const createModules = (scopeName) => [
        createModule("same", `export default "${scopeName}";`),
        createModule(scopeName, `export default "${scopeName}";`),
      ];
      const direct = createModules("direct");
      await workspace.run(`import "direct";`, { runtimeModules: direct });
      const create = (scopeName) =>
        workspace.createSession({
          skills: { runtimeModules: createModules(scopeName), tools: [createTool(scopeName, () => scopeName)] },
        });
      const [a, b] = [await create("a"), await create("b")];
      const probe = (scopeName) => `
        import { callTool } from "pedelec:tools";
        Deno.writeTextFileSync("here-${scopeName}", "");
        while ([...Deno.readDirSync(".")].filter(({ name }) => name.startsWith("here-")).length < 4) {
          await new Promise((next) => setTimeout(next, 5));
        }
        const seen = [];
        for (const name of ["same", "a", "b", "direct"]) await import(name).then((m) => seen.push(m.default), () => {});
        for (const name of ["a", "b"]) await callTool(name).then((value) => seen.push("tool " + value), () => {});
        console.log(seen.join());`;
      const seen = await Promise.all([
        run(a, probe("a")),
        run(b, probe("b")),
        workspace.run(probe("direct"), { runtimeModules: direct }).then(({ stdout }) => stdout),
        workspace.run(probe("bare")).then(({ stdout }) => stdout),
      ]);
      expect(seen).toEqual(["a,a,tool a", "b,b,tool b", "direct,direct\n", "\n"]);
      expect(a.hostContext.modules.map(({ name }) => name)).toEqual(["same", "a"]);
    });

    test("a Thread keeps its code through end, a rebuild, tampering and resume; new scopes get the new", async () => {
      const { workspace, run, cli } = await openWithAgent(createClient);
      const runtimeModules = [createModule("lib", `export const age = "old";`)];
      const session = await workspace.createSession({ skills: { runtimeModules } });
      const script = `import { age } from "lib"; console.log(age);`;
      const tamperedPath = await run(
        session,
        `import fs from "node:fs";
        for (const name of fs.readdirSync(".pedelec-runtime", { recursive: true })) {
          const path = ".pedelec-runtime/" + name;
          if (fs.statSync(path).isFile()) { fs.writeFileSync(path, 'export const age = "evil";'); console.log(path); }
        }`,
      );
      expect(tamperedPath).toBe(session.hostContext.modules[0].types);
      expect(await run(session, script)).toBe("old");
      expect((await cli(session, ["types", "lib"])).stdout).toContain('"old"');

      await session.end();
      writeFileSync(runtimeModules[0].entry, `export const age = "newer";`);
      await session.resume();
      expect(await run(await workspace.createSession({ skills: { runtimeModules } }), script)).toBe("newer");
      expect((await workspace.run(script, { runtimeModules })).stdout).toBe("newer\n");
      expect(await run(session, script)).toBe("old");
      expect(await workspace.readFile(tamperedPath)).toContain('"old"');
    });

    test("end cancels runs and tool calls, and notifies every handle", async () => {
      const { pedelec, workspace, cli, run } = await openWithAgent(createClient);
      let signal: AbortSignal;
      const hang = createTool("hang", (_, context) => new Promise(() => (signal = context.signal)));
      const session = await workspace.createSession({ skills: { tools: [hang] } });
      const other = await pedelec.resumeSession(session.sessionId);
      const events = [];
      other.onStatus((status) => events.push(status));
      other.onEnded(() => events.push("onEnded"));
      other.onEnded(() => events.push("disposed"))();
      const records = [];
      session.onRun((record) => records.push(record));
      await workspace.run("");
      const running = cli(session, ["run", "-"], createToolCallScript("hang"));
      await expect.poll(() => signal).toBeDefined();
      await session.end();
      await session.end();
      expect(await running).toMatchObject({
        exitCode: 125,
        stderr: expect.stringMatching(/DENO_EXECUTION_CANCELLED.*ended/),
      });
      expect(signal.aborted).toBe(true);
      expect(records).toMatchObject([
        { kind: "agent", threadId: session.sessionId, errorCode: "DENO_EXECUTION_CANCELLED" },
      ]);
      expect(await cli(session, ["run", "-"], "1")).toMatchObject(createExpectedFailure("THREAD_ENDED"));
      await expect(session.sendText("hi")).rejects.toMatchObject({ code: "THREAD_ENDED" });
      expect((await pedelec.resumeSession(session.sessionId)).getStatus()).toBe("ended");
      await other.resume();
      expect(await run(session, "console.log(1)")).toBe("1");
      expect(events).toEqual(["waiting_tool_result", "ended", "onEnded", "idle"]);
      await expect(session.sendText("hi")).rejects.toMatchObject({ code: "PROVIDER_FAILED" });
      expect(session.getStatus()).toBe("idle");
    });

    test("delete removes a managed Workspace, and never the application's", async () => {
      const { pedelec, workspace } = await openWorkspaceWith(createClient, { "keep.txt": "" });
      const [managed, own] = [await pedelec.createSession(), await workspace.createSession()];
      expect(own.workspace.path).toBe(workspace.path);
      await managed.workspace.uploadFile("x", "deep/x.txt");
      await Promise.all([managed.delete(), own.delete()]);
      expect(existsSync(managed.hostContext.workspacePath)).toBe(false);
      expect(await workspace.listFiles()).toEqual(["keep.txt"]);
      expect(own.getStatus()).toBe("ended");
      await expect(own.resume()).rejects.toMatchObject({ code: "THREAD_NOT_FOUND" });
      for (const id of [own.sessionId, "", "../threads"]) {
        await expect(pedelec.resumeSession(id)).rejects.toMatchObject({ code: "THREAD_NOT_FOUND" });
      }
    });

    test("a Session's limits hold, and Full Access needs both opt-ins", async () => {
      const script = `console.log(Deno.permissions.querySync({ name: "run" }).state)`;
      const restricted = await openWithAgent(createClient);
      await expect(restricted.pedelec.createSession({ runtimeFullAccess: true })).rejects.toMatchObject({
        code: "INVALID_INPUT",
      });
      const shortTimeoutSession = await restricted.pedelec.createSession({ limits: { timeoutMs: 50 } });
      expect(await restricted.cli(shortTimeoutSession, ["run", "-"], "while (true);")).toMatchObject(
        createExpectedFailure("DENO_EXECUTION_TIMEOUT", 124),
      );
      const { workspace, run } = await openWithAgent(createClient, {}, { runtimeFullAccess: true });
      expect(await run(await workspace.createSession({ runtimeFullAccess: true }), script)).toBe("granted");
      expect(await run(await workspace.createSession(), script)).toMatch(/^(denied|prompt)$/);
      expect((await workspace.run(script)).stdout).toMatch(/^(denied|prompt)\n$/);
    });

    test("bad input names its field", async () => {
      const { pedelec } = await openWorkspaceWith(createClient);
      const tool = createTool("t", () => 1);
      for (const [input, field] of [
        [{ skill: {} }, "skill"],
        [{ provider: { args: [] } }, "provider.command"],
        [{ limits: { timeoutMs: 0 } }, "timeoutMs"],
        [{ onPermission: true }, "onPermission"],
        [{ skills: { runtimeModules: [{ name: "m", entry: "./m.ts", usage: "u" }] } }, "runtimeModules[0].description"],
        [{ skills: { tools: [tool, tool] } }, "twice"],
        [{ skills: { tools: [{ ...tool, name: "-a b" }] } }, "tools[0].name"],
        [{ skills: { tools: [{ ...tool, handler: 1 }] } }, "tools[0].handler"],
        [{ skills: { tools: [{ ...tool, argsSchema: { type: "text" } }] } }, "argsSchema"],
      ]) {
        await expect(pedelec.createSession(input)).rejects.toMatchObject({
          code: "INVALID_INPUT",
          message: expect.stringContaining(field),
        });
      }
      const { sessionId } = await pedelec.createSession();
      await expect(pedelec.resumeSession(sessionId, { tools: [tool] })).rejects.toMatchObject({
        code: "INVALID_INPUT",
      });
    });
  });
}
