/** The data that goes into a run and comes out of it. */
import { createList, createRows, createRunOperation, createText, type Feature } from "./feature.ts";

export const RUN_INPUT_FEATURES: Feature[] = [
  {
    name: "input:text",
    size: 1000,
    cliSize: 10,
    unit: "KiB",
    prepare(context) {
      const input = createText(context.size);
      return createRunOperation(
        context,
        { script: "export default (text) => text.length", input },
        { value: input.length },
      );
    },
  },
  {
    name: "input:rows",
    size: 10_000,
    cliSize: 200,
    unit: "rows",
    prepare(context) {
      const request = { script: "export default (rows) => rows.at(-1).id", input: createRows(context.size) };
      return createRunOperation(context, request, { value: context.size - 1 });
    },
  },
  {
    name: "value:text",
    size: 1000,
    unit: "KiB",
    prepare(context) {
      const input = { text: createText(1), count: context.size };
      const script = "export default ({ text, count }) => text.repeat(count)";
      return createRunOperation(context, { script, input }, { value: input.text.repeat(input.count) });
    },
  },
  {
    name: "value:rows",
    size: 10_000,
    unit: "rows",
    prepare(context) {
      const script =
        'export default (length) => Array.from({ length }, (_, id) => ({ id, name: "row " + id, tags: ["a", "é"] }))';
      return createRunOperation(context, { script, input: context.size }, { value: createRows(context.size) });
    },
  },
  {
    name: "stdin:whole",
    size: 1000,
    unit: "KiB",
    prepare(context) {
      const stdin = createText(context.size);
      const script = "console.log((await new Response(Deno.stdin.readable).bytes()).length)";
      return createRunOperation(context, { script, stdin }, { stdout: `${Buffer.byteLength(stdin)}\n` });
    },
  },
  {
    name: "stdin:lines",
    size: 10_000,
    unit: "lines",
    prepare(context) {
      const script = `import { createInterface } from "node:readline";
        let total = 0;
        for await (const line of createInterface(process.stdin)) total += Number(line);
        console.log(total);`;
      const stdin = "12345\n".repeat(context.size);
      return createRunOperation(context, { script, stdin }, { stdout: `${12345 * context.size}\n` });
    },
  },
  {
    name: "env",
    size: 100,
    unit: "variables",
    prepare(context) {
      const env = Object.fromEntries(createList(context.size, (index) => [`NAME_${index}`, "x".repeat(500)]));
      const script = "console.log(Object.values(process.env).join('').length)";
      return createRunOperation(context, { script, env }, { stdout: `${500 * context.size}\n` });
    },
  },
  {
    name: "args",
    size: 5000,
    unit: "arguments",
    prepare(context) {
      const args = createList(context.size, String);
      return createRunOperation(context, { script: "console.log(Deno.args.join())", args }, { stdout: `${args}\n` });
    },
  },
  {
    name: "output:lines",
    size: 3000,
    unit: "lines",
    prepare(context) {
      const script = `for (let index = 0; index < ${context.size}; index++) console.log("line " + index)`;
      const stdout = createList(context.size, (index) => `line ${index}\n`).join("");
      return createRunOperation(context, { script, streamsOutput: true }, { stdout });
    },
  },
  {
    name: "output:text",
    size: 1000,
    unit: "KiB",
    prepare(context) {
      const text = createText(1);
      const script = `console.log(${JSON.stringify(text)}.repeat(${context.size}))`;
      return createRunOperation(context, { script, streamsOutput: true }, { stdout: `${text.repeat(context.size)}\n` });
    },
  },
];
