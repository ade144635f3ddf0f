import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { homedir, networkInterfaces } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { Pedelec, type PedelecError, type PedelecSession } from "../../src/index.ts";
import { createTempDirectory } from "../support/directories.ts";
import type { ProviderDriver } from "./drivers.ts";
import { type MockModel, type ModelStep, startMockModel } from "./mock-model.ts";

export interface Fixture {
  model: MockModel;
  stateDirectory: string;
  createClient(): Pedelec;
  /** Runs one turn in which the model replies with `steps`. Returns the last request that the model received. */
  runTurn(session: PedelecSession, text: string, steps: ModelStep[]): Promise<string>;
}

/** Gives the provider a new home directory, and points it at a new mock model. */
export async function createFixture({ provider, getEnv, getHomeFiles }: ProviderDriver): Promise<Fixture> {
  expect(Object.keys(networkInterfaces()), "Start these tests with `npm run test:providers`").toEqual(["lo"]);
  const model = await startMockModel();
  const home = mkdtempSync(join(homedir(), "home-"));
  for (const [path, content] of Object.entries(getHomeFiles(model.url))) {
    mkdirSync(dirname(join(home, path)), { recursive: true });
    writeFileSync(join(home, path), content);
  }
  for (const [name, value] of Object.entries({ ...getEnv(model.url), HOME: home })) vi.stubEnv(name, value);
  const stateDirectory = createTempDirectory();
  return {
    model,
    stateDirectory,
    createClient() {
      const pedelec = new Pedelec({ home: stateDirectory, provider });
      onTestFinished(() => pedelec.close());
      return pedelec;
    },
    async runTurn(session, text, steps) {
      model.steps = [...steps];
      await session.sendText(text);
      expect(model.steps).toEqual([]);
      return model.requests.at(-1) ?? "";
    },
  };
}

export function recordEvents(session: PedelecSession): {
  messages: string[];
  deltas: string[];
  errors: PedelecError[];
} {
  const events = { messages: [] as string[], deltas: [] as string[], errors: [] as PedelecError[] };
  session.onChat((text) => events.messages.push(text));
  session.onChatDelta((text) => events.deltas.push(text));
  session.onError((error) => events.errors.push(error));
  return events;
}

export function countHostContexts(request: string): number {
  return request.split("# Running JavaScript and TypeScript").length - 1;
}
