import { describeAssetSuite } from "./assets.ts";
import { describeBadInputSuite } from "./bad-input.ts";
import { describeFilesSuite } from "./files.ts";
import type { ClientFactory } from "./harness.ts";
import { describeAccountingSuite, describeCloseSuite } from "./lifecycle.ts";
import { describeRunOptionSuite } from "./run-options.ts";
import { describeRunToolSuite, describeSessionRunSuite } from "./run-tools.ts";
import { describeCallSuite, describeCancellationSuite, describeRunSuite, describeStreamingSuite } from "./running.ts";
import { describeOnToolSuite } from "./session-handlers.ts";
import { describeSessionSuite } from "./sessions.ts";
import { describeToolSuite } from "./tools.ts";

/** What a client must do on every transport. */
export function describeClientSuite(createClient: ClientFactory): void {
  describeRunSuite(createClient);
  describeCallSuite(createClient);
  describeRunOptionSuite(createClient);
  describeStreamingSuite(createClient);
  describeCancellationSuite(createClient);
  describeFilesSuite(createClient);
  describeAccountingSuite(createClient);
  describeSessionSuite(createClient);
  describeToolSuite(createClient);
  describeOnToolSuite(createClient);
  describeAssetSuite(createClient);
  describeRunToolSuite(createClient);
  describeSessionRunSuite(createClient);
  describeCloseSuite(createClient);
  describeBadInputSuite(createClient);
}
