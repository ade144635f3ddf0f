import { expect, test } from "vitest";
import { parseCommand, splitCommandLine } from "../../../src/cli/agent/arguments.ts";

const parse = (line) => parseCommand(splitCommandLine(line.split(" ").filter(Boolean)));

test.each([
  ["--thread-id t run a.ts", { op: "run", target: "a.ts", args: [] }],
  ["--thread-id=t --json run - -- -A -- --json", { op: "run", target: "-", args: ["-A", "--", "--json"] }],
  ["--json --thread-id t types @a/b", { op: "types", name: "@a/b" }],
  ["--thread-id t tool add", { op: "tool", name: "add", args: {} }],
  ['--thread-id t tool add {"a":1}', { op: "tool", name: "add", args: { a: 1 } }],
])("accepts %s", (line, command) => {
  expect(parse(line)).toEqual({ threadId: "t", ...command });
});

test.each([
  ["", "--thread-id"],
  ["run a.ts", "--thread-id"],
  ["--thread-id --json run a.ts", "--thread-id"],
  ["--thread-id t --thread-id u run a.ts", "once"],
  ["--thread-id t", "A command is needed"],
  ["--thread-id t eval 1", '"run -"'],
  ["--thread-id t repl", '"repl"'],
  ["--thread-id t run", "needs a script"],
  ["--thread-id t -A run a.ts", '"-A"'],
  ["--thread-id t run --allow-net a.ts", '"--allow-net"'],
  ["--thread-id t run -- a.ts", '"--"'],
  ["--thread-id t run a.ts --allow-all", '"--allow-all"'],
  ["--thread-id t run a.ts b -- c", "after --"],
  ["--thread-id t run - | cat", '"|"'],
  ["--thread-id t run - <<EOF", "shell syntax"],
  ["--thread-id t types", "needs a name"],
  ["--thread-id t types a b", '"b"'],
  ["--thread-id t tool a --json", '"--json"'],
  ['--thread-id t tool a {"a": 1}', "one argument"],
])("rejects '%s' with the reason", (line, reason) => {
  expect(() => parse(line)).toThrow(
    expect.objectContaining({ code: "DENO_ARGS_INVALID", message: expect.stringMatching(/\nUse one of:/) }),
  );
  expect(() => parse(line)).toThrow(new RegExp(`^.*${reason.replace("|", "\\|")}`));
});
