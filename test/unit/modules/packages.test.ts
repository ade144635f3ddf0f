import { execa } from "execa";
import { expect, test, vi } from "vitest";
import { defineRuntimeModule } from "../../../src/index.ts";
import { createTestWorkspace } from "../../support/client.ts";

vi.setConfig({ testTimeout: 120_000 });

const XLSX = `await (async () => {
  const workbook = new Excel.Workbook();
  workbook.addWorksheet("a").addRow([7]);
  await workbook.xlsx.writeFile("book.xlsx");
  const reloaded = await new Excel.Workbook().xlsx.readFile("book.xlsx");
  return Deno.readTextFileSync("book.xlsx").slice(0, 2) + reloaded.getWorksheet("a")?.getCell("A1").text;
})()`;

test.each([
  ["zod", "{ z }", 'z.string().trim().parse(" a ")', "a", "z.string().min({})"],
  ["yaml", "{ parse }", 'parse("a: [1, 2]").a[1]', "2", "parse(1)"],
  ["lodash-es", "{ chunk }", 'chunk([1, 2, 3], 2).join("|")', "1,2|3", 'chunk([1], "1")'],
  ["papaparse", "Papa", "Papa.unparse([[1, 2]])", "1,2", "Papa.unparse(1)"],
  ["debug", "debug", 'debug("a").extend("b").namespace', "a:b", "debug(1)"],
  ["exceljs", "Excel", XLSX, "PK7", "new Excel.Workbook().addWorksheet(1)"],
])("%s runs and is type-checked as a Runtime Module", async (name, importClause, validCode, expected, invalidCode) => {
  const { workspace } = await createTestWorkspace();
  const runtimeModules = [defineRuntimeModule({ name, entry: name })];
  const runCode = (code, check) =>
    workspace.run(`import ${importClause} from "${name}";\nconsole.log(${code});`, { runtimeModules, check });
  for (const check of [false, false, true])
    expect(await runCode(validCode, check)).toMatchObject({ stdout: `${expected}\n` });
  await expect(runCode(invalidCode, true)).rejects.toMatchObject({ code: "TYPE_CHECK_FAILED" });
});

test.each([
  [
    ["pdfkit"],
    `import Document from "pdfkit";
    const document = new Document({ subset: "PDF/A-1b" }).font("Times-Bold").text("Hello");
    document.end();
    console.log(Buffer.concat(await Array.fromAsync(document)).toString("latin1", 0, 5) + document.widthOfString("H"));`,
    "%PDF-9.336",
  ],
  [
    ["sql.js"],
    `import initialize from "sql.js";
    const database = new (await initialize()).Database();
    console.log("" + database.exec("create table t(a); insert into t values (1), (2); select sum(a) from t")[0].values);`,
    "3",
  ],
  [
    ["dayjs", "dayjs/locale/de.js"],
    `import dayjs from "dayjs"; import "dayjs/locale/de.js"; console.log(dayjs("2020-03-15").locale("de").format("MMMM"));`,
    "März",
  ],
  [
    ["preact", "preact/hooks", "preact-render-to-string"],
    `import { h } from "preact"; import { useState } from "preact/hooks"; import { render } from "preact-render-to-string";
    console.log(render(h(() => h("b", null, useState(4)[0]))));`,
    "<b>4</b>",
  ],
  [
    ["moment"],
    `import moment from "moment"; moment.locale("fr"); console.log(moment.utc(0).format("MMMM"));`,
    "janvier",
  ],
  [
    ["handlebars"],
    `import Handlebars from "handlebars"; console.log(Handlebars.compile("{{a}}")({ a: "<" }));`,
    "&lt;",
  ],
  [["ajv"], `import Ajv from "ajv"; console.log("" + new Ajv.default().validate({ type: "string" }, 1));`, "false"],
])("%j gives the same output as under Node", async (names, script, expected) => {
  const { workspace } = await createTestWorkspace();
  const runtimeModules = names.map((name) => defineRuntimeModule({ name, entry: name }));
  expect(await workspace.run(script, { runtimeModules })).toMatchObject({ stdout: `${expected}\n`, stderr: "" });
  expect((await execa("node", ["--input-type=module", "-e", script])).stdout).toBe(expected);
});
