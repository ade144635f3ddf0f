// Regenerates the published JSON Schema of the config file.
import { writeFile } from "node:fs/promises";
import { execa } from "execa";
import { createConfigJsonSchema } from "../src/cli/config-schema.ts";

const PATH = "schema/config.json";

await writeFile(PATH, JSON.stringify(createConfigJsonSchema(), null, 2));
await execa("biome", ["format", "--write", PATH], { preferLocal: true });
