import { join } from "node:path";
import { defineRuntimeModule, Pedelec, type PedelecWorkspace, type RuntimeModule } from "pedelec-runtime";
import { AgentConnection } from "../../src/server/agent-socket/connection.ts";
import { incrementTool } from "../implementations/agent.ts";
import { connectPlainClient, type McpConnection } from "../implementations/mcp-fleet.ts";
import type { ServiceProcess } from "../implementations/service.ts";
import { writeFiles } from "../support/temp-directory.ts";

/** A Workspace, with a handle for each transport. Its file "name" contains `name`. */
export interface Tenant extends AsyncDisposable {
  name: string;
  path: string;
  address: ServiceProcess["address"];
  apiHost: string;
  /** The client of `workspace`, which has the service's token. */
  client: Pedelec;
  /** A client with a token for this Workspace alone. */
  scopedClient: Pedelec;
  scopedWorkspace: PedelecWorkspace;
  workspace: PedelecWorkspace;
  agent: AgentConnection;
  /** It has the token of the Thread of `agent`. */
  mcp: McpConnection;
  /** Exports `count`, which returns 1 on its first call in a fresh module instance. */
  counterModule: RuntimeModule;
}

export function openTenants(
  client: Pedelec,
  address: Tenant["address"],
  apiHost: string,
  root: string,
  count: number,
): Promise<Tenant[]> {
  writeFiles(root, { "counter.ts": "let calls = 0;\nexport const count = (): number => ++calls;\n" });
  const counterModule = defineRuntimeModule({ name: "counter", entry: join(root, "counter.ts") });
  const openTenant = async (_: unknown, index: number): Promise<Tenant> => {
    const name = `w${index}`;
    const path = join(root, name);
    writeFiles(path, { name, log: "" });
    const workspace = await client.openWorkspace(path);
    const { sessionId } = await workspace.createSession({ skills: { tools: [incrementTool] } });
    const scopedClient = new Pedelec({ url: address.url, token: await client.createToken({ workspace: path }) });
    // Opened now, because a request waits only 3 s for its client's first connection.
    const scopedWorkspace = await scopedClient.openWorkspace(path);
    const mcp = await connectPlainClient(address.url, `Bearer ${await client.createToken({ threadId: sessionId })}`);
    return {
      name,
      path,
      address,
      apiHost,
      client,
      scopedClient,
      scopedWorkspace,
      workspace,
      agent: new AgentConnection(sessionId, address),
      mcp,
      counterModule,
      [Symbol.asyncDispose]: async () => void (await Promise.all([scopedClient.close({ drainMs: 0 }), mcp.close()])),
    };
  };
  return Promise.all(Array.from({ length: count }, openTenant));
}
