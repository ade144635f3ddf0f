import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { expect, test } from "vitest";
import configSchema from "../../../schema/config.json" with { type: "json" };
import { listFilesRecursively } from "../../../scripts/build-cache.ts";
import { addRunCommands } from "../../../src/cli/commands/runs.ts";
import { addServiceCommands } from "../../../src/cli/commands/service.ts";
import { addThreadCommands } from "../../../src/cli/commands/threads.ts";
import { ERROR_CODES } from "../../../src/core/errors.ts";
import { defineRuntimeModule, defineTool, Pedelec } from "../../../src/index.ts";
import { ROUTES } from "../../../src/server/http/routes.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { pedelec } from "../cli/command.ts";

const readText = (path: string) => readFileSync(path, "utf8");
const MANUAL = ["agents", "api", "cli", "cluster", "http", "modules", "service", "tools"].map(
  (name) => `docs/${name}.md`,
);
const manual = MANUAL.map(readText).join("\n");
const sortNames = (names: Iterable<string>) => [...names].sort();
const listMatches = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map((found) => found.at(-1));

/** A name is defined where it stands as code in the first cell of a table's row. */
const listDefinedNames = (text: string) =>
  listMatches(text, /^\|([^|]*)/gm).flatMap((cell) => listMatches(cell, /`([^`]+)`/g));

/** The text from a heading to the next. */
const readSection = (page: string, heading: string) =>
  readText(`docs/${page}.md`)
    .split(/^#+ /m)
    .find((text) => text.startsWith(heading));

/** The names that a validator accepts, from its error for an unknown option. */
async function listOptionNames(attempt: (options: object) => unknown): Promise<string[]> {
  const { message } = await (async () => attempt({ unknownOption: 1 }))().catch((error) => error);
  expect(message).toContain("Its settings are");
  return /Its settings are (.*)\./.exec(message)[1].split(", ");
}

function listCommands(): Command[] {
  const program = new Command("pedelec");
  addRunCommands(program);
  addServiceCommands(program);
  addThreadCommands(program);
  return program.commands.flatMap((command) => [command, ...command.commands]);
}

test("each error code is defined once, and no other is", () => {
  const codes = listDefinedNames(manual).filter((name) => /^(?!PEDELEC_)[A-Z_]+$/.test(name));
  expect(sortNames(codes)).toEqual(sortNames(ERROR_CODES));
});

test("each environment variable is defined once, and is in the help", async () => {
  const sources = (await listFilesRecursively("src")).map(readText).join();
  const variables = sortNames(new Set(listMatches(sources, /\bPEDELEC_[A-Z_]+/g)));
  expect(sortNames(listDefinedNames(manual).filter((name) => name.startsWith("PEDELEC_")))).toEqual(variables);
  expect(listMatches((await pedelec(["--help"])).stdout, /^ {2}(PEDELEC_\w+)/gm)).toEqual(variables);
});

test("each option is defined once, where it belongs", async () => {
  await using client = new Pedelec({ home: createTempDirectory() });
  const workspace = await client.openWorkspace(createTempDirectory());
  const listDocumentedOptions = (page: string, heading: string) =>
    sortNames(listDefinedNames(readSection(page, heading).match(/(^\|.*\n)+/m)[0]));

  const embedded = await listOptionNames((options) => new Pedelec(options));
  const remote = await listOptionNames((options) => new Pedelec({ ...options, url: "http://127.0.0.1:0", token: "t" }));
  const clientOptions = sortNames(new Set([...embedded, ...remote]));
  expect(listDocumentedOptions("api", "Client")).toEqual(clientOptions);

  // The SDK takes these out before it checks the rest.
  const sdkOptions = ["input", "runtimeModules", "tools", "signal", "onStdout", "onStderr"];
  const runOptions = sortNames([...sdkOptions, ...(await listOptionNames((options) => workspace.run("", options)))]);
  expect(listDocumentedOptions("api", "`run(")).toEqual(runOptions);

  const moduleOptions = (await listOptionNames(defineRuntimeModule)).filter((name) => name !== "prepared");
  expect(listDocumentedOptions("modules", "Declaring")).toEqual(sortNames(moduleOptions));

  const sessionOptions = await listOptionNames((options) => workspace.createSession(options));
  expect(listDocumentedOptions("agents", "Sessions")).toEqual(
    sortNames(sessionOptions.filter((name) => ![...clientOptions, ...runOptions].includes(name))),
  );

  const toolOptions = await listOptionNames((options) => defineTool({ ...options, handler() {} }));
  expect(listDocumentedOptions("tools", "Defining a tool")).toEqual(sortNames([...toolOptions, "handler"]));

  const defined = listDefinedNames(manual);
  const isRepeated = (name: string) => defined.indexOf(name) !== defined.lastIndexOf(name);
  // A tool's `timeoutMs` is not a run's, `token` is also a command, and `input` also a field of a batch's job.
  // A client's `runtimeFullAccess` permits a run's.
  expect([...new Set([...clientOptions, ...runOptions])].filter(isRepeated)).toEqual([
    "runtimeFullAccess",
    "token",
    "input",
    "timeoutMs",
  ]);

  const config = readSection("cli", "Config file");
  const settingNames = Object.keys(configSchema.properties).filter((name) => name !== "$schema");
  expect(settingNames.filter((name) => !clientOptions.includes(name) && !config.includes(`\`${name}\``))).toEqual([]);
});

test("the HTTP page lists every route, and no other", () => {
  const routes = ROUTES.map(
    ({ method, path }) => `${method} ${path.replace("{runId}", "ID").replace("{path}", "PATH")}`,
  );
  expect(sortNames(listDefinedNames(readText("docs/http.md")))).toEqual(sortNames([...routes, "GET /healthz"]));
});

test("the help describes every command, argument and flag", () => {
  const parts = listCommands().flatMap((command) => [
    { name: command.name(), description: command.description() },
    ...command.registeredArguments.map((argument) => ({ ...argument, name: argument.name() })),
    ...command.options.map(({ flags, description, hidden }) => ({ name: flags, description: !hidden && description })),
  ]);
  expect(parts.filter(({ description }) => !description).map(({ name }) => name)).toEqual([]);
});

test("the manual names every command and flag, and no flag that is not there", () => {
  const table =
    listDefinedNames(readText("docs/cli.md")).join(" ") +
    listMatches(readText("docs/cli.md"), /^\| `thread.*?`/gm).join(" ");
  expect(listCommands().filter((command) => !new RegExp(`\\b${command.name()}\\b`).test(table))).toEqual([]);

  const flags = listCommands().flatMap(({ options }) => options.map(({ long }) => long));
  const otherProgramFlags = [
    "--acp",
    "--bind",
    "--declaration",
    "--global",
    "--maxmemory-policy",
    "--month",
    "--save",
    "--watch",
  ];
  const named = new Set(listMatches(manual, /--[a-z][a-z-]*/g));
  expect(sortNames(named)).toEqual(sortNames(new Set([...flags, "--config", ...otherProgramFlags])));
});

test("every link between pages leads to a file, and to a heading in it", () => {
  const docs = readdirSync("docs").map((name) => `docs/${name}`);
  const pages = [...readdirSync("."), ...docs, "examples/vite/README.md"].filter((name) => name.endsWith(".md"));
  const listAnchors = (path: string) =>
    listMatches(readText(path), /^#+ (.*)/gm).map((title) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = pages.flatMap((page) =>
    listMatches(readText(page), /\]\((?!https?:)([^)]+)\)/g).flatMap((link) => {
      const [file, anchor] = link.split("#");
      const path = file ? join(dirname(page), file) : page;
      return existsSync(path) && (!anchor || listAnchors(path).includes(anchor)) ? [] : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});
