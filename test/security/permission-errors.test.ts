import { expect, test } from "vitest";
import { createTempDirectory } from "../support/directories.ts";
import { createConfinedClient, evaluateExpressions, expectInEveryThread } from "./harness.ts";

const openWorkspace = () => createConfinedClient("auto")(createTempDirectory());

test.each([
  [
    `Deno.listen({ hostname: "127.0.0.1", port: 0 })`,
    `net access to "127.0.0.1:0", but the Sandbox has no network access other than fetch to the hosts in allowNet`,
  ],
  [`new Deno.Command("./tool").output()`, `run access( to "./tool")?, but the Sandbox allows no subprocesses`],
  [`Deno.dlopen("./a.so", {})`, `ffi access to "./a.so", but the Sandbox allows no native code`],
  ["Deno.hostname()", `sys access to "hostname", but the Sandbox hides system information`],
])("%s names the Sandbox's rule in every thread", async (code, message) => {
  await expectInEveryThread(await openWorkspace(), [code], new RegExp(`^failed: NotCapable: Requires ${message}$`));
});

test("a write with readOnly names the option", async () => {
  const writes = [`Deno.writeTextFile("a", "")`, `Deno.mkdirSync("a")`, `fs.writeFileSync("a", "")`];
  const expected = /^failed: NotCapable: Requires write access to "a", but this run has the readOnly option$/;
  await expectInEveryThread(await openWorkspace(), writes, expected, { readOnly: true });
});

test("creating a symlink names the call", async () => {
  const expected = /^failed: NotCapable: \S+ is refused: the Sandbox allows no new symlinks$/;
  await expectInEveryThread(await openWorkspace(), [`Deno.symlinkSync("a", "b")`, `fsp.symlink("a", "b")`], expected);
});

test("an uncaught error prints the message and the script's frame", async () => {
  const { stderr } = await (await openWorkspace()).run("function query() { Deno.hostname(); }\nquery();");
  expect(stderr).toMatch(/NotCapable: Requires sys access to "hostname", but the Sandbox .*at query /s);
  expect(stderr).not.toContain("--allow");
});

test("the class is unchanged, and a script's own NotCapable keeps its message, cause and stack", async () => {
  const outcomes = await evaluateExpressions(await openWorkspace(), {
    thrown: "Deno.mkdir('/outside').catch((error) => error instanceof Deno.errors.NotCapable && Error.isError(error))",
    constructed: `(function create() {
      const { message, cause, stack } = new Deno.errors.NotCapable("try --allow-net", { cause: 7 });
      return [message, cause, stack.split("\\n")[1].includes("at create ")].join();
    })()`,
  });
  expect(outcomes).toEqual({ thrown: "ok: true", constructed: "ok: try --allow-net,7,true" });
});
