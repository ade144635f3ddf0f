import { defineTool, type Tool } from "pedelec-runtime";
import type { TimedOperation } from "../timing.ts";
import {
  createList,
  createRunOperation,
  createText,
  type Feature,
  type FeatureContext,
  NON_SDK_INTERFACES,
} from "./feature.ts";

const ROWS_SCHEMA = {
  type: "object",
  properties: {
    rows: { type: "array", items: { type: "object", properties: { id: { type: "integer" } }, required: ["id"] } },
  },
};

const createEchoTool = (name: string, argsSchema: Record<string, unknown> = { type: "object" }): Tool =>
  defineTool({ name, description: "Returns its arguments.", argsSchema, handler: (args) => args });

/** `expression` uses the `tools`, and must evaluate to `expectedValue`. */
function createToolRun(
  context: FeatureContext,
  tools: Tool[],
  expression: string,
  expectedValue: number,
  check = false,
): TimedOperation {
  const script = `import { tools } from "pedelec:tools"; console.log(${expression});`;
  return createRunOperation(context, { script, tools, check }, { stdout: `${expectedValue}\n` });
}

/** Their schemas differ from each other's, and from those of every other round. */
function createDistinctTools({ size, seed }: FeatureContext): Tool[] {
  return createList(size, (index) =>
    createEchoTool(`tool${index}`, { type: "object", properties: { [`field${seed}_${index}`]: { type: "string" } } }),
  );
}

const FEATURES: Feature[] = [
  {
    name: "tools:text",
    size: 1000,
    unit: "KiB",
    prepare(context) {
      const text = createText(1);
      const expression = `(await tools.echo({ text: ${JSON.stringify(text)}.repeat(${context.size}) })).text.length`;
      return createToolRun(context, [createEchoTool("echo")], expression, text.length * context.size);
    },
  },
  {
    name: "tools:rows",
    size: 10_000,
    unit: "rows",
    prepare(context) {
      const expression = `(await tools.echo({ rows: Array.from({ length: ${context.size} }, (_, id) => ({ id })) })).rows.at(-1).id`;
      return createToolRun(context, [createEchoTool("echo", ROWS_SCHEMA)], expression, context.size - 1);
    },
  },
  {
    name: "tools:calls",
    size: 200,
    unit: "calls",
    prepare(context) {
      const calls = `Array.from({ length: ${context.size} }, (_, id) => tools.echo({ id }))`;
      const expression = `(await Promise.all(${calls})).filter(({ id }, index) => id === index).length`;
      return createToolRun(context, [createEchoTool("echo")], expression, context.size);
    },
  },
  {
    name: "tools:count",
    size: 30,
    unit: "tools",
    prepare: (context) =>
      createToolRun(context, createDistinctTools(context), "Object.keys(tools).length", context.size),
  },
  {
    name: "tools:types",
    size: 30,
    unit: "tools",
    prepare: (context) =>
      createToolRun(context, createDistinctTools(context), "Object.keys(tools).length", context.size, true),
  },
];

export const TOOL_FEATURES: Feature[] = FEATURES.map((feature) => ({
  ...feature,
  excludedInterfaces: NON_SDK_INTERFACES,
}));
