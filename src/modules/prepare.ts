import { hash } from "node:crypto";
import type { PreparedModule } from "../core/modules.ts";
import { runOnPool } from "./pool.ts";
import type { Artifact, ModuleSource } from "./source.ts";
import { getOrBuildArtifact } from "./store.ts";

/** Bundles `source`, and generates its declarations if `types` is set. `home`, the state directory, enables the cache. */
export async function prepareModule(
  source: ModuleSource,
  { types, home }: { types: boolean; home?: string },
): Promise<PreparedModule & Omit<Artifact, "text">> {
  const getArtifact = (task: "bundle" | "declare"): Promise<Artifact> => {
    const build = (): Promise<Artifact> => runOnPool(task, source);
    return home === undefined ? build() : getOrBuildArtifact(home, task, source, build);
  };
  // Sequential, so that an invalid entry always fails with the bundler's error, and one thread runs both tasks.
  const bundle = await getArtifact("bundle");
  const declarations = types ? await getArtifact("declare") : undefined;
  return {
    hash: hash("sha256", bundle.text),
    code: bundle.text,
    types: declarations?.text,
    inputs: [...new Set([...bundle.inputs, ...(declarations?.inputs ?? [])])],
    lookups: [...new Set([...bundle.lookups, ...(declarations?.lookups ?? [])])],
  };
}
