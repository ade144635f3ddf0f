import { expect, test, vi } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "./command.ts";

vi.setConfig({ testTimeout: 180_000 });

test("--module mounts files and packages, and --check refuses a wrong call", async () => {
  const cwd = createTempDirectory({
    "greet.ts": 'export const greet = (name: string): string => "hello " + name;',
    "node_modules/who/index.js": 'exports.who = "world";',
    "good.ts": 'import { greet } from "greeter"; import { who } from "who"; console.log(greet(who));',
    "bad.ts": 'import { greet } from "greeter";\nconsole.log(greet(1));',
  });
  const run = (line) => pedelec(`run ${line} --module greeter=./greet.ts`.split(" "), { cwd });
  expect(await run("good.ts --module who=who")).toMatchObject({ stdout: "hello world\n", exitCode: 0 });
  expect(await run("bad.ts --check")).toMatchObject({
    stdout: "",
    stderr: expect.stringMatching(/^TYPE_CHECK_FAILED: .*\nbad\.ts:2:19: TS2345/),
    exitCode: 125,
  });
});
