import { describeWith } from "../../support/programs.ts";
import { createClusterClient } from "../../support/redis.ts";
import { describeClientSuite } from "./suite.ts";

describeWith("redis-server", "through a cluster", () => describeClientSuite(createClusterClient));
