import { defineRuntimeModule, Pedelec } from "pedelec-runtime";

// The Vite plugin replaces `entry` with the module's bundle and types.
const report = defineRuntimeModule({ name: "report", entry: "./report.ts" });

const SCRIPT = `
  import { toCsv } from "report";

  export default async ({ target }: { target: string }) => {
    const rides = JSON.parse(await Deno.readTextFile("rides.json"));
    await Deno.mkdir("exports", { recursive: true });
    await Deno.writeTextFile(target, toCsv(rides));
    return rides.length;
  };
`;

/** Has the service write a report into the Workspace, and fetches it. */
export async function exportRides(url: string, token: string): Promise<{ rides: number; file: File }> {
  const pedelec = new Pedelec({ url, token });
  try {
    // A relative path starts at the service's --workspace-root, which is this example's `workspace/`.
    const workspace = await pedelec.openWorkspace(".");
    const target = "exports/rides.csv";
    const rides = await workspace.call<number>(SCRIPT, { target }, { runtimeModules: [report] });
    return { rides, file: await workspace.readFile(target, "file") };
  } finally {
    await pedelec.close();
  }
}
