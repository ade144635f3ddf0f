import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { defineRuntimeModule, Pedelec } from "pedelec-runtime";

const greeter = defineRuntimeModule({ name: "greeter", entry: new URL("greet.ts", import.meta.url).href });
const script = `import { greet } from "greeter"; console.log(greet("world"));`;

await using directory = await mkdtempDisposable(join(tmpdir(), "workspace-"));
await using pedelec = new Pedelec();
const workspace = await pedelec.openWorkspace(directory.path);
const { stdout } = await workspace.run(script, { runtimeModules: [greeter] });
process.stdout.write(stdout);
