import { ClusterNode, type NodeSettings } from "../../cluster/node/node.ts";
import { PedelecError } from "../../core/errors.ts";
import type { Capacity } from "../../core/executor.ts";
import type { WorkspaceFiles, WorkspaceLocation } from "../../core/service.ts";
import { createPathError } from "../../workspace/failures.ts";
import { LocalFiles } from "../../workspace/files.ts";
import { prepareHome } from "../../workspace/home.ts";
import { AccessScope, exposesStateDirectory, resolveWorkspaceRoot } from "../auth/access-scope.ts";
import { assertHostsAllowed } from "../auth/network-policy.ts";
import { createLocalExecutor, createTracedExecutor } from "./executor.ts";

export interface NodeOptions
  extends Pick<NodeSettings, "redis" | "heartbeatMs" | "onDisconnect">,
    Pick<Capacity, "maxConcurrentRuns" | "maxConcurrentRunsPerWorkspace"> {
  home?: string;
  workspaceRoots: readonly string[];
  allowFullAccess?: boolean;
  /** The hosts that runs may request in `allowNet`. Default: none. */
  allowNet?: readonly string[];
}

/** Creates a cluster node on this machine's workers and files. It serves only Workspaces under `workspaceRoots`. */
export function createNode(options: NodeOptions): ClusterNode {
  const { redis, heartbeatMs, onDisconnect, maxConcurrentRuns, maxConcurrentRunsPerWorkspace } = options;
  const home = prepareHome(options.home);
  const accessScope = new AccessScope({}, home, options.workspaceRoots.map(resolveWorkspaceRoot));
  const files = new LocalFiles(home);
  // A node can hide only its own state directory, and the client's contains its token and its Threads.
  const authorizeWorkspace = (workspace: string, clientHome: string): string => {
    accessScope.authorizeWorkspace(workspace);
    if (clientHome === home || !exposesStateDirectory(workspace, clientHome)) return workspace;
    const advice = "Move that directory, or give every node the same one, with $PEDELEC_HOME";
    throw createPathError("WORKSPACE_ACCESS_DENIED", workspace, `would expose the client's state directory. ${advice}`);
  };
  const { executor, limits } = createLocalExecutor(home, { maxConcurrentRuns, maxConcurrentRunsPerWorkspace });
  return new ClusterNode({
    executor: createTracedExecutor(executor),
    limits,
    redis,
    heartbeatMs,
    onDisconnect,
    getFiles: (clientHome) =>
      createAuthorizedFiles(accessScope, files, (workspace) => authorizeWorkspace(workspace, clientHome)),
    authorizeJob: ({ workspace, file, fullAccess, allowNet }, clientHome) => {
      assertHostsAllowed(allowNet, "allowNet", options.allowNet ?? []);
      authorizeWorkspace(workspace, clientHome);
      if (file !== undefined) accessScope.authorizeScriptFile(workspace, file);
      if (!fullAccess || options.allowFullAccess) return;
      const message = "A Full Access run needs a node started with --allow-full-access.";
      throw new PedelecError("INVALID_INPUT", message, { details: { field: "runtimeFullAccess" } });
    },
  });
}

function createAuthorizedFiles(
  accessScope: AccessScope,
  files: WorkspaceFiles,
  authorizeWorkspace: (workspace: string) => string,
): WorkspaceFiles {
  const authorizeLocation = ({ workspace, path }: WorkspaceLocation): WorkspaceLocation => ({
    workspace: authorizeWorkspace(workspace),
    path,
  });
  return {
    openWorkspace: async (path) =>
      authorizeWorkspace(await files.openWorkspace(accessScope.resolveDirectory(path, "path"))),
    list: async (directory, kind) => files.list(authorizeLocation(directory), kind),
    statFile: async (file) => files.statFile(authorizeLocation(file)),
    readFile: async (file) => files.readFile(authorizeLocation(file)),
    uploadFile: async (file, bytes) => files.uploadFile(authorizeLocation(file), bytes),
    deleteFile: async (file) => files.deleteFile(authorizeLocation(file)),
  };
}
