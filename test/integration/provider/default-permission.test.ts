import { execFileSync } from "node:child_process";
import { chmodSync, symlinkSync } from "node:fs";
import { expect, test } from "vitest";
import { isAgentCliCommand } from "../../../src/agents/provider/cli-command.ts";
import { isWorkspaceEdit } from "../../../src/agents/provider/workspace-edit.ts";
import { registerProtectedFile } from "../../../src/workspace/protected-paths.ts";
import { createTempDirectory } from "../../support/directories.ts";

const CLI = "pedelec-ts-runtime --thread-id t1";
const isGranted = (command: unknown) => isAgentCliCommand({ kind: "execute", input: { command } }, "t1");

test.for(
  [
    `${CLI} run scripts/task.ts`,
    `${CLI} run "my task.ts" -- --month=01 'a;b'\n`,
    "pedelec-deno --json --thread-id=t1 types @acme/sheets",
    `${CLI} tool add '{"a": "$1"}'`,
    `${CLI} tool add "{\\"a\\":1}"`,
    `${CLI} run - <<'EOF'\nconsole.log(\`$(a)\`); // EOF\nEOF\n`,
    `bash -lc '${CLI} run a.ts'`,
    `printf 'console.log("stdin-ok");' | ${CLI} run -`,
    `printf '%s\\n' 'a' 'b'|${CLI} run - -- x`,
    `echo 'console.log('\\''a'\\'')' | ${CLI} run -`,
    `/bin/bash -lc "${CLI} run - <<'EOF'\nconsole.log(\\"a\\\\n\\", \\$b, /\\d/);\nEOF"`,
    ["/bin/zsh", "-lc", `${CLI} run - <<"JS"\n1\nJS`],
    ["pedelec-deno", "--thread-id", "t1", "run", "a b.ts"],
  ].map((command) => ({ command })),
)("grants $command", ({ command }) => expect(isGranted(command)).toBe(true));

test.for(
  [
    ...["; ls", " && ls", " | cat", " &", "\nls", " > out", " $(ls)", " `ls`", ' "$HOME"', " *", " ~", " 'open"].map(
      (rest) => `${CLI} run a.ts${rest}`,
    ),
    `cat a.ts | ${CLI} run -`,
    `echo 1 || ${CLI} run -`,
    `echo 1 | ${CLI} run a.ts`,
    `echo 1 | ${CLI} run - | cat`,
    `echo "$(ls)" | ${CLI} run -`,
    `printf -v 'a[$(ls)]' 1 | ${CLI} run -`,
    `printf %d 'a[$(ls)]' | ${CLI} run -`,
    `${CLI} run - <<EOF\n1\nEOF`,
    `${CLI} run - <<'EOF' | cat\n1\nEOF`,
    `${CLI} run - <<'EOF'\n1\nEOF\nls\nEOF`,
    `${CLI} run - <<'EOF'\n1`,
    `${CLI} run a.ts <<'EOF'\n1\nEOF`,
    `${CLI} run a.ts --thread-id t2`,
    `${CLI} --thread-id t2 run a.ts`,
    `${CLI}2 run a.ts`,
    `${CLI} eval 1`,
    `./${CLI} run a.ts`,
    `PATH=. ${CLI} run a.ts`,
    ["./bash", "-c", `${CLI} run a.ts`],
    ["bash", "-c", `${CLI} run a.ts; ls`],
    "",
    7,
  ].map((command) => ({ command })),
)("refuses $command", ({ command }) => expect(isGranted(command)).toBe(false));

test("refuses a call without input, another kind of call, and a changed environment", () => {
  const command = `${CLI} run a.ts`;
  expect(isAgentCliCommand({ kind: "execute" }, "t1")).toBe(false);
  expect(isAgentCliCommand({ kind: "edit", input: { command } }, "t1")).toBe(false);
  expect(isAgentCliCommand({ kind: "execute", input: { command, env: { PATH: "." } } }, "t1")).toBe(false);
});

test("every granted command makes a real shell call the CLI once and do nothing else", () => {
  const pieces = [
    " ",
    " ",
    "a",
    "'",
    "'",
    '"',
    '"',
    "\\",
    '\\"',
    ";",
    "\n",
    "$(a)",
    "`a`",
    "#",
    "\\\\",
    "\\$",
    "|",
    "=",
    " <<'E'\n",
    "\nE\n",
  ];
  let seed = 5;
  const getRandomInteger = (limit: number) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  const generateCommand = () => {
    const text = Array.from({ length: 2 + getRandomInteger(7) }, () => pieces[getRandomInteger(pieces.length)]).join(
      "",
    );
    return getRandomInteger(2) ? `${CLI} run - ${text}` : `echo ${text} | ${CLI} run -`;
  };
  const commands = [...new Set(Array.from({ length: 5000 }, generateCommand))].filter(isGranted);
  expect(commands.length).toBeGreaterThan(100);
  const directory = createTempDirectory({ a: "#!/bin/sh\necho other >&3" });
  chmodSync(`${directory}/a`, 0o755);
  const driver = 'exec 2>&1 3>&1; PATH=.; pedelec-ts-runtime() { echo cli; }; for c; do eval "$c"; done';
  const output = execFileSync("bash", ["-c", driver, "bash", ...commands], { cwd: directory, encoding: "utf8" });
  expect(output).toBe("cli\n".repeat(commands.length));
});

test("an edit is granted only for paths that a script could modify", async () => {
  const root = createTempDirectory({
    "own/lib/a.ts": "",
    "own/state/token": "",
    "own/etc/config.json": "",
    "other/b.ts": "",
  });
  const workspace = `${root}/own`;
  symlinkSync("../other", `${workspace}/outside`);
  symlinkSync("../other/new.ts", `${workspace}/dangling`);
  symlinkSync("lib", `${workspace}/inside`);
  symlinkSync("state", `${workspace}/state-link`);
  registerProtectedFile(`${workspace}/etc/config.json`);
  const isEditGranted = (paths: string[], kind = "edit") =>
    isWorkspaceEdit({ kind, paths }, workspace, `${workspace}/state`);
  for (const path of ["lib/a.ts", "new/directory/b.ts", "inside/c.ts", "etc/other.json"])
    expect(await isEditGranted([`${workspace}/${path}`]), path).toBe(true);
  for (const path of [
    "outside/b.ts",
    "outside/new/c.ts",
    "outside/../a.ts",
    "dangling",
    "state/token",
    "state-link/new",
    "etc",
    "etc/config.json",
  ])
    expect(await isEditGranted([`${workspace}/lib/a.ts`, `${workspace}/${path}`]), path).toBe(false);
  for (const paths of [[], [workspace], ["lib/a.ts"], ["~/a.ts"], [`${workspace}2/a.ts`]])
    expect(await isEditGranted(paths), paths.join()).toBe(false);
  expect(await isEditGranted([`${workspace}/lib/a.ts`], "execute")).toBe(false);
});
