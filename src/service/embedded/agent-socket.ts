import { toStateDirectoryError } from "../../agents/record.ts";
import type { LocalSocket } from "../../server/local-socket.ts";
import type { LocalService } from "../service.ts";

/** A Service that the Agent's CLI can connect to, for each Thread that it last created, attached to or resumed. */
export interface AgentSocketService extends LocalService {
  /** Also serves every Thread that no live process has claimed. */
  claimAll(): Promise<void>;
}

/** Decorates `inner` so that it claims its Threads on a local socket in `stateDirectory`. */
export function addAgentSocket(inner: LocalService, stateDirectory: string): AgentSocketService {
  let socketPromise: Promise<LocalSocket> | undefined;

  /** Lazy, so that a program without Threads does not load the socket's code. */
  function loadSocket(): Promise<LocalSocket> {
    socketPromise ??= import("../../server/local-socket.ts").then(
      ({ LocalSocket }) => new LocalSocket(stateDirectory, service),
    );
    return socketPromise;
  }

  async function claimThread(threadId: string): Promise<void> {
    const socket = await loadSocket();
    inner.assertOpen();
    await socket.claim(threadId).catch((error: unknown) => Promise.reject(toStateDirectoryError(error)));
  }

  async function notifyOtherProcesses(threadId: string): Promise<void> {
    const { notifyThreadServers } = await import("../../server/agent-socket/connection.ts");
    await notifyThreadServers(stateDirectory, threadId);
  }

  const service: AgentSocketService = {
    ...inner,

    async createThread(request) {
      const info = await inner.createThread(request);
      try {
        await claimThread(info.threadId);
      } catch (error) {
        // The caller never receives the id, so it could not delete the Thread.
        await inner.deleteThread(info.threadId).catch(() => {});
        throw error;
      }
      return info;
    },

    async attachThread(threadId, client) {
      const detach = await inner.attachThread(threadId, client);
      try {
        await claimThread(threadId);
      } catch (error) {
        detach();
        throw error;
      }
      return detach;
    },

    async resumeThread(threadId) {
      await inner.resumeThread(threadId);
      await claimThread(threadId);
    },

    async endThread(threadId) {
      await inner.endThread(threadId);
      await notifyOtherProcesses(threadId);
    },

    async deleteThread(threadId) {
      // No other process may still be running scripts in a Workspace that is being removed.
      const isEnded = await service.endThread(threadId).then(
        () => true,
        () => false,
      );
      await inner.deleteThread(threadId);
      // An end cannot be recorded on a full disk, so they learn of it only now.
      if (!isEnded) await notifyOtherProcesses(threadId);
      await (await loadSocket()).release(threadId);
    },

    async close(options) {
      await inner.close(options);
      await (await socketPromise)?.close();
    },

    async claimAll() {
      await (await loadSocket()).claimAll();
    },
  };
  return service;
}
