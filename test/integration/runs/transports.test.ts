import { describe } from "vitest";
import { createTestClient } from "../../support/client.ts";
import { createRemoteClient } from "../../support/served.ts";
import { describeStoredRunSuite } from "../client/stored-runs.ts";

describe("embedded", () => describeStoredRunSuite(createTestClient));
describe("through a service", () => describeStoredRunSuite(createRemoteClient));
