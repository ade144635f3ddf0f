import { PedelecError } from "../../core/errors.ts";
import type { Artifact, ModuleSource } from "../source.ts";
import { bundleDeclarations } from "./bundle-declarations.ts";
import { createDeclarationProgram } from "./program.ts";

/**
 * Generates the self-contained `index.d.ts` of `source`.
 *
 * The maintained bundlers fail cases in declarations.test.ts. Neither rolldown-plugin-dts 0.31 nor dts-bundle-generator
 * 10 infers types for a package that has none, or inlines an ambient `declare module`, and both lose the exports of
 * lodash-es, whose types re-export members of an `export =` object. The latter also emits invalid declarations for yaml.
 */
export async function generateDeclarations(source: ModuleSource): Promise<Artifact> {
  try {
    const { program, entry, inputs, lookups } = createDeclarationProgram(source);
    return { text: bundleDeclarations(program, entry), inputs, lookups };
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message : String(cause);
    throw new PedelecError(
      "MODULE_PREPARATION_FAILED",
      `Cannot declare the types of Runtime Module "${source.name}": ${reason}`,
      { cause },
    );
  }
}
