import { expect, test } from "vitest";
import { MIB } from "../../../src/core/limits.ts";
import { MAX_MESSAGE_BYTES } from "../../../src/core/websocket/frames.ts";
import { createRemoteClient } from "../../support/served.ts";
import { openWorkspaceWith } from "../client/harness.ts";

const options = { maxOutputBytes: 100 * MIB };

test("a result that exceeds the message size limit arrives complete", async () => {
  const { workspace } = await openWorkspaceWith(createRemoteClient);
  // JSON takes six bytes for each of these.
  const count = Math.ceil(MAX_MESSAGE_BYTES / 6);
  const script = `console.log("\\x01".repeat(${count})); console.error("end"); Deno.exit(3)`;
  const { stdout, ...rest } = await workspace.run(script, options);
  expect(rest).toMatchObject({ exitCode: 3, stderr: "end\n", stdoutTruncated: false });
  expect(stdout === `${"\x01".repeat(count)}\n`).toBe(true);
});

test("an error's output arrives complete when a chunk boundary splits a surrogate pair", async () => {
  const { workspace } = await openWorkspaceWith(createRemoteClient);
  const script = `console.error("a" + "😀".repeat(${9 * MIB})); export default () => Deno.exit(1)`;
  const { code, details } = await workspace.call(script, null, options).catch((error) => error);
  expect([code, details.stdout]).toEqual(["SCRIPT_FAILED", ""]);
  expect(details.stderr === `a${"😀".repeat(9 * MIB)}\n`).toBe(true);
});
