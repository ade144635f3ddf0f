import { beforeEach, vi } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { createRemoteClient } from "../../support/served.ts";
import { describeClientSuite } from "./suite.ts";

// Where a remote client stores the modules that it prepares.
beforeEach(() => void vi.stubEnv("PEDELEC_HOME", createTempDirectory()));

describeClientSuite(createRemoteClient);
