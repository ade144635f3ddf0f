import { basename } from "node:path";
import { setImmediate } from "node:timers/promises";
import { build } from "esbuild";

/** The files that were requested in this turn of the event loop. */
let pendingBatch: { paths: string[]; outputs: Promise<string[]> } | undefined;

/**
 * Returns a file as JavaScript. Each call of esbuild lists the file's directory, so a call for each file would take
 * quadratic time.
 */
export async function transpileFile(path: string): Promise<string> {
  pendingBatch ??= createBatch();
  const { paths, outputs } = pendingBatch;
  const index = paths.push(path) - 1;
  // An error fails the whole batch, and belongs to one file.
  const code = await outputs.then(
    (texts) => texts[index],
    async () => (await transpileFiles([path]))[0],
  );
  return code ?? "";
}

function createBatch(): NonNullable<typeof pendingBatch> {
  const paths: string[] = [];
  const outputs = setImmediate().then(() => {
    pendingBatch = undefined;
    return transpileFiles(paths);
  });
  return { paths, outputs };
}

/** `build` applies each file's nearest tsconfig.json, which `transform` does not. */
async function transpileFiles(paths: string[]): Promise<string[]> {
  const { outputFiles } = await build({
    entryPoints: paths.map((path, index) => ({ in: path, out: `${index}` })),
    outdir: "transpiled",
    write: false,
    platform: "node",
    charset: "utf8",
    supported: { decorators: false },
    logLevel: "silent",
  });
  const texts: string[] = [];
  for (const { path, text } of outputFiles) texts[Number.parseInt(basename(path), 10)] = text;
  return texts;
}
