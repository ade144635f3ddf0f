import assert from "node:assert/strict";
import { Pedelec, type PedelecSession } from "pedelec-runtime";
import { createTempDirectory } from "../support/temp-directory.ts";
import { compareOperations } from "./timing.ts";

/** A client's first Session also cleans up the state directory, so it is timed separately. */
export async function measureSessions(): Promise<void> {
  using stateDirectory = createTempDirectory();
  await using pedelec = new Pedelec({ home: stateDirectory.path });
  const verifyAndDeleteSession = async (session: PedelecSession): Promise<void> => {
    assert.deepEqual(await session.workspace.listFiles(), []);
    await session.delete();
  };
  let threadCount = 0;
  for (const targetCount of [10, 1000]) {
    for (; threadCount < targetCount; threadCount++) await pedelec.createSession();
    await compareOperations("createSession", `${targetCount} Threads`, 21, {
      async "subsequent Session"() {
        const session = await pedelec.createSession();
        return () => verifyAndDeleteSession(session);
      },
      async "first Session"() {
        const newClient = new Pedelec({ home: stateDirectory.path });
        const session = await newClient.createSession();
        return () => verifyAndDeleteSession(session).then(() => newClient.close());
      },
    });
  }
}
