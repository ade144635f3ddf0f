// Only type-checked, by standard-schema.test.ts.
import { defineTool, type Skills } from "pedelec-runtime";
import { z } from "zod";

const fields = { name: "t", description: "d" };
const argsSchema = z.object({ date: z.string().transform((text) => new Date(text)) });

export const skills: Skills = {
  tools: [
    defineTool({ ...fields, argsSchema, resultSchema: z.number(), handler: async ({ date }) => date.getTime() }),
    // @ts-expect-error: `date` is the transform's output.
    defineTool({ ...fields, argsSchema, handler: ({ date }) => date.toUpperCase() }),
    // @ts-expect-error: The result must be a number.
    defineTool({ ...fields, argsSchema, resultSchema: z.number(), handler: () => "text" }),
    defineTool({ ...fields, argsSchema: { type: "object" }, handler: ({ anything }) => anything }),
    defineTool({ ...fields, argsSchema: { type: "object" }, handler: ({ n }: { n: number }) => n }),
    defineTool<{ n: number }>({ ...fields, argsSchema: { type: "object" }, handler: ({ n }) => n }),
  ],
};
