import { type ErrorData, PedelecError } from "../core/errors.ts";

/** Each handler is imported on first use, so that bundling does not load the TypeScript compiler. */
const TASKS = {
  bundle: async () => (await import("./bundle.ts")).bundleModule,
  declare: async () => (await import("./declarations/declare.ts")).generateDeclarations,
  noop: async () => (_: undefined) => undefined,
};

export type Task = keyof typeof TASKS;
type TaskHandler<Name extends Task> = Awaited<ReturnType<(typeof TASKS)[Name]>>;
export type TaskInput<Name extends Task> = Parameters<TaskHandler<Name>>[0];
export type TaskOutput<Name extends Task> = Awaited<ReturnType<TaskHandler<Name>>>;

/** Errors are returned as data, because structured cloning drops an error's class and `code`. */
export type TaskResult = { value: unknown } | { error: ErrorData };

export default async function runTask({ task, input }: { task: Task; input: never }): Promise<TaskResult> {
  try {
    return { value: await (await TASKS[task]())(input) };
  } catch (error) {
    if (error instanceof PedelecError) return { error: error.toJSON() };
    throw error;
  }
}
