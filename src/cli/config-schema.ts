import { basename, resolve } from "node:path";
import * as z from "zod/mini";
import { PedelecError } from "../core/errors.ts";
import { validateModuleName, validateUniqueNames } from "../core/modules.ts";
import { type SentinelOptions, validateRedisTarget } from "../core/redis-options.ts";
import { validateHosts } from "../core/run-options.ts";
import { TOOL_NAME_PATTERN } from "../core/tools.ts";
import { createInvalidInputError, validateSystemString } from "../core/validators.ts";

/** The validated settings, with absolute paths. */
export type Config = z.output<ReturnType<typeof createConfigSchema>>;

const MAX_PORT = 65_535;

// Each schema's error text completes the sentence "FIELD takes …".
const anyString = z.string("a string");
const boolean = z.boolean("true or false");
const nonBlankString = z.string("a string that is not blank").check(z.regex(/\S/));
const systemString = anyString.check(delegateTo(validateSystemString));
const stringRecord = z.record(z.string(), systemString, "an object");
const nonEmptyPath = z.string("a path").check(z.minLength(1), delegateTo(validateSystemString));
// Not `z.int()`, which rejects values above 2^53. The Service lowers an oversized limit.
const createInteger = (expected: string, minimum: number) =>
  z.number(expected).check(z.gte(minimum), z.refine(Number.isInteger, expected), z.meta({ type: "integer" }));
const positiveInteger = createInteger("a positive integer", 1);
const nonNegativeInteger = createInteger("an integer of 0 or more", 0);

const toolSchema = createObject({
  name: describe(
    z.string('a name of up to 128 letters, digits, "_", "." and "-"').check(z.regex(TOOL_NAME_PATTERN)),
    "The name by which the Agent calls the tool.",
  ),
  description: describe(nonBlankString, "What the tool does."),
  argsSchema: describe(z.record(z.string(), z.unknown(), "an object"), "A JSON Schema for its arguments."),
  resultSchema: optional(z.record(z.string(), z.unknown(), "an object"), "A JSON Schema for its result."),
  timeoutMs: optional(positiveInteger, "The handler's time limit in milliseconds."),
});

const moduleSchema = createObject({
  name: describe(anyString.check(delegateTo(validateModuleName)), "The name by which scripts import the module."),
  entry: describe(nonEmptyPath, "A path or a package name, resolved from this file's directory."),
  description: describe(nonBlankString, "What the module is for."),
  usage: describe(nonBlankString, "An example of its use."),
  preferStdinExecution: optional(boolean, "Advises the Agent to send scripts on stdin."),
});

const providerSchema = z.union(
  [
    describe(z.string("a preset's name").check(z.minLength(1)), "A preset's name."),
    createObject({
      command: describe(nonEmptyPath, "A program that implements the Agent Client Protocol."),
      args: z.optional(z.array(systemString, "an array")),
      env: z.optional(stringRecord),
    }),
  ],
  "a preset's name, or { command, args, env }",
);

// The metadata is for editors. `validateRedisTarget` does the validation, because its errors omit passwords.
const redisSchema = z
  .union(
    [
      anyString.check(z.meta({ pattern: "^rediss?://[^/]" })),
      z.record(z.string(), z.unknown()).check(z.meta({ required: ["sentinels", "name"] })),
    ],
    "a URL, or Sentinel options",
  )
  .check(delegateTo(validateRedisTarget)) as z.ZodMiniType<string | SentinelOptions>;

const MCP_SERVER_FIELDS = {
  timeoutMs: optional(positiveInteger, "The time limit of each tool call, in milliseconds."),
  disabled: optional(boolean, "Skips the server."),
};

const stdioServerSchema = createObject({
  type: z.optional(z.literal("stdio", '"stdio"')),
  command: describe(nonEmptyPath, "A program that serves MCP on stdio."),
  args: z.optional(z.array(systemString, "an array")),
  env: optional(stringRecord, "Added to the few variables that it inherits, such as PATH and HOME."),
  cwd: optional(nonEmptyPath, "Its working directory. The default is this file's directory."),
  ...MCP_SERVER_FIELDS,
});

const httpServerSchema = createObject({
  type: z.optional(z.enum(["http", "streamable-http", "sse"], '"http", "streamable-http" or "sse"')),
  url: z
    .string("an address that starts with http:// or https://")
    .check(z.regex(/^https?:\/\//i), z.refine(URL.canParse, "a valid URL")),
  headers: optional(stringRecord, "Sent with each request."),
  ...MCP_SERVER_FIELDS,
});

const mcpServerSchema = z.union([stdioServerSchema, httpServerSchema], "{ command, args, env }, or { url, headers }");

/** The source of the config's type, its validation and `schema/config.json`. Paths resolve from `baseDirectory`. */
function createConfigSchema(baseDirectory: string) {
  const path = transform(nonEmptyPath, (value) => resolve(baseDirectory, value));
  // A bare command name is looked up on the PATH.
  const resolveCommand = (command: string): string =>
    basename(command) === command ? command : resolve(baseDirectory, command);
  const provider = transform(providerSchema, (value) =>
    typeof value === "string" ? value : { ...value, command: resolveCommand(value.command) },
  );
  const mcpServer = transform(mcpServerSchema, (value) =>
    "url" in value
      ? value
      : { ...value, command: resolveCommand(value.command), cwd: resolve(baseDirectory, value.cwd ?? ".") },
  );
  const url = z.string("an address that starts with http:// or https://");
  const port = createInteger(`a port from 0 to ${MAX_PORT}`, 0).check(z.lte(MAX_PORT));
  return createObject({
    $schema: optional(anyString, "This schema's location, for editors."),
    url: optional(
      url.check(z.regex(/^(http|ws)s?:\/\//i), z.refine(URL.canParse, "a valid URL")),
      "A running service for client commands to use.",
    ),
    redis: optional(
      redisSchema,
      "The Redis of a cluster, as a URL or as Sentinel options. A client command prefers url, if both are given.",
    ),
    token: optional(nonBlankString, "The service's token. $PEDELEC_TOKEN overrides it."),
    home: optional(path, "The state directory."),
    limits: optional(
      createObject({
        timeoutMs: optional(positiveInteger, "Milliseconds from a script's start."),
        maxOutputBytes: optional(nonNegativeInteger, "Bytes retained of each output stream."),
        maxMemoryMb: optional(positiveInteger, "MiB of heap, buffers and Wasm together."),
        cpuTimeoutMs: optional(positiveInteger, "Milliseconds of CPU time, of all threads together."),
        maxWriteMb: optional(positiveInteger, "MiB written to files."),
      }),
      "The limits of each run.",
    ),
    maxConcurrentRuns: optional(positiveInteger, "The most runs that execute at once."),
    maxQueuedRuns: optional(nonNegativeInteger, "The most queued runs, beyond which a run is QUEUE_FULL."),
    maxConcurrentRunsPerWorkspace: optional(positiveInteger, "The most runs that execute at once in one Workspace."),
    maxQueuedRunsPerWorkspace: optional(nonNegativeInteger, "The most queued runs in one Workspace."),
    retention: optional(
      createObject({
        maxAgeMs: optional(positiveInteger, "Milliseconds for which a run is kept after it has ended."),
        maxMb: optional(positiveInteger, "MiB of the run store, beyond which the oldest ended runs are deleted."),
      }),
      "Bounds on the stored records and results of runs.",
    ),
    runtimeFullAccess: optional(boolean, "Lets this client create Full Access Threads."),
    host: optional(nonBlankString, "The address that the service listens on."),
    port: optional(port, "The port that the service listens on, or 0 for any free one."),
    workspaceRoot: optional(createItemOrListSchema(path, "a path"), "The directories that may contain Workspaces."),
    allowOrigin: optional(
      createItemOrListSchema(nonBlankString, "an origin"),
      "The web origins whose pages may connect.",
    ),
    provider: optional(
      createItemOrListSchema(provider, "a preset's name or { command, args, env }"),
      "The providers that Sessions may use. The first is the default.",
    ),
    allowFullAccess: optional(
      boolean,
      "Lets the service's clients create Full Access Sessions, and a node accept their runs.",
    ),
    mcpServers: optional(
      z.record(z.string(), mcpServer, "an object"),
      "MCP servers, by name, whose tools scripts can call under pedelec run, mcp and serve.",
    ),
    allowNet: optional(
      z.array(anyString, "an array").check(delegateTo(validateHosts)),
      "The hosts that fetch may reach. For a service or a node, the most that a client may ask for.",
    ),
    skills: optional(
      createObject({
        guidance: optional(anyString, "Instructions for the Agent."),
        tools: optional(createNamedList(toolSchema), "An application attaches their handlers with resumeSession."),
        runtimeModules: optional(
          transform(createNamedList(moduleSchema), (modules) =>
            modules.map((module) => ({ ...module, baseDirectory })),
          ),
          "The Runtime Modules that its scripts may import.",
        ),
      }),
      "The guidance, tools and modules of each new Thread.",
    ),
  });
}

/** Throws `INVALID_INPUT` for the first invalid setting, naming it by its path under `field`. */
export function parseConfig(value: unknown, field: string, baseDirectory: string): Config {
  const { data, error } = z.safeParse(createConfigSchema(baseDirectory), value, { reportInput: true });
  if (error) throw createIssueError(error.issues[0] as z.core.$ZodIssue, field);
  delete data.$schema;
  return data;
}

/** Returns the contents of `schema/config.json`. */
export function createConfigJsonSchema(): object {
  const { $schema, ...schema } = z.toJSONSchema(createConfigSchema("."), { io: "input", target: "draft-07" });
  const description = "Relative paths are resolved from the file's directory. Flags override the file.";
  return { $schema, title: "The config file of the pedelec command", description, ...schema };
}

function createIssueError(issue: z.core.$ZodIssue, parentField: string): unknown {
  const keys = issue.path.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`));
  const field = parentField + keys.join("");
  if (issue.code === "invalid_union") {
    // The member with the fewest issues is the one that the value was meant to be.
    const firstIssues = issue.errors.toSorted((a, b) => a.length - b.length).map(([first]) => first);
    const relevantIssue = firstIssues.find((first) => first && !isTypeMismatch(first));
    if (relevantIssue) return createIssueError(relevantIssue, field);
  }
  if (issue.code === "unrecognized_keys") {
    const message = `${field} has no option ${JSON.stringify(issue.keys[0])}. Its settings are ${issue.message}.`;
    return new PedelecError("INVALID_INPUT", message, { details: { field: `${field}.${issue.keys[0]}` } });
  }
  const delegatedError = issue.code === "custom" && issue.params?.createError?.(field);
  return delegatedError || createInvalidInputError(field, issue.message, issue.input);
}

/** Whether a union's member failed only because the value is of another type. */
function isTypeMismatch(issue: z.core.$ZodIssue): boolean {
  if (issue.path.length > 0) return false;
  return issue.code === "invalid_type" || (issue.code === "invalid_union" && issue.errors.flat().every(isTypeMismatch));
}

/** Applies a rule that the Service also enforces, with the Service's message. */
function delegateTo<T>(validate: (value: T, field: string) => unknown): z.core.$ZodCheck<T> {
  return z.check<T>(({ value, issues }) => {
    const createError = (field: string): unknown => {
      try {
        return void validate(value, field);
      } catch (error) {
        return error;
      }
    };
    if (createError("")) issues.push({ code: "custom", input: value, params: { createError } });
  });
}

function createObject<Shape extends z.core.$ZodLooseShape>(shape: Shape) {
  const names = Object.keys(shape).filter((name) => name !== "$schema");
  return z.strictObject(shape, {
    error: ({ code }) => (code === "unrecognized_keys" ? names.join(", ") : "an object"),
  });
}

function createNamedList<Item extends z.ZodMiniType<{ name: string }>>(item: Item) {
  return z.array(item, "an array").check(delegateTo<z.output<Item>[]>(validateUniqueNames));
}

function createItemOrListSchema<Item extends z.ZodMiniType>(item: Item, expected: string) {
  const union = z.union([item, z.array(item)], `${expected}, or an array of them`);
  return transform(union, (value) => [value].flat() as z.output<Item>[]);
}

function transform<Schema extends z.ZodMiniType, Output>(schema: Schema, convert: (value: z.output<Schema>) => Output) {
  return z.pipe(schema, z.transform(convert));
}

function describe<Schema extends z.ZodMiniType>(schema: Schema, description: string): Schema {
  return schema.check(z.describe(description));
}

function optional<Schema extends z.ZodMiniType>(schema: Schema, description: string): z.ZodMiniOptional<Schema> {
  return describe(z.optional(schema), description);
}
