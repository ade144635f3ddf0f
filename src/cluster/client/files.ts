import { setTimeout as sleep } from "node:timers/promises";
import type { WorkspaceFiles } from "../../core/service.ts";
import { type Connection, TIMEOUT_HEARTBEATS } from "../connection.ts";
import { deleteTransfer, readTransfer, type Transfer, writeTransfer } from "../file-transfer.ts";
import type { ClusterClient } from "./client.ts";
import { createNoNodeError } from "./errors.ts";

/** Forwards file methods to the nodes, so that a client does not need to mount the Workspaces. */
export function createClusterFiles(client: ClusterClient): WorkspaceFiles {
  async function request<Value>(connection: Connection, method: keyof WorkspaceFiles, args: unknown[]): Promise<Value> {
    const nodeId = await selectNode(connection, client.heartbeatMs);
    return connection.request(nodeId, { type: "file", method, args, clientHome: client.home });
  }
  const forward =
    (method: keyof WorkspaceFiles) =>
    <Value>(...args: unknown[]): Promise<Value> =>
      client.retry((connection) => request(connection, method, args));

  return {
    openWorkspace: forward("openWorkspace"),
    list: forward("list"),
    statFile: forward("statFile"),
    deleteFile: forward("deleteFile"),
    readFile: (file) =>
      client.retry(async (connection) => {
        const transfer = await request<Transfer>(connection, "readFile", [file]);
        return readTransfer(connection, transfer).finally(() => deleteTransfer(connection, transfer));
      }),
    uploadFile: (file, bytes) =>
      client.retry(async (connection) => {
        const transfer = await writeTransfer(connection, bytes);
        const response = request<string>(connection, "uploadFile", [file, transfer]);
        return response.finally(() => deleteTransfer(connection, transfer));
      }),
  };
}

/** Waits for a node, since a deploy may leave the cluster without one briefly. */
async function selectNode(connection: Connection, heartbeatMs: number): Promise<string> {
  for (let attempt = 0; connection.nodeIds.length === 0; attempt++) {
    if (attempt > TIMEOUT_HEARTBEATS * 4) throw createNoNodeError();
    if (attempt > 0) await sleep(heartbeatMs / 4);
    await connection.call("heartbeat");
  }
  return connection.nodeIds[Math.floor(Math.random() * connection.nodeIds.length)] as string;
}
