/** A script that waits until `name` exists in its Workspace. */
export const createWaitScript = (name: string): string =>
  `while (!(await Deno.stat("${name}").catch(() => null))) await new Promise((resolve) => setTimeout(resolve, 10));`;

/** Scripts that can only finish if all of them are running at once. */
export function createBarrierScripts(count: number): string[] {
  const names = Array.from({ length: count }, (_, n) => `arrived-${n}`);
  return names.map((name) => `Deno.writeTextFileSync("${name}", ""); ${names.map(createWaitScript).join("\n")}`);
}
