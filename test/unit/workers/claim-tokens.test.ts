import { readdirSync, readSync } from "node:fs";
import { expect, test } from "vitest";
import { ClaimTokens } from "../../../src/workers/io/claim-tokens.ts";
import { CLAIM_TOKEN_BYTES } from "../../../src/workers/wire.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { forSeeds } from "../../support/random.ts";

function claimToken({ reader }: ClaimTokens) {
  const token = Buffer.alloc(CLAIM_TOKEN_BYTES);
  return readSync(reader, token, 0, CLAIM_TOKEN_BYTES, null) === 0 ? undefined : token.readUInt32LE();
}

test("exactly one side reads each token, and revoke returns the last claimed one", () => {
  const directory = createTempDirectory();
  forSeeds(200, (random) => {
    const tokens = ClaimTokens.createInFile(directory);
    let unissued: number[] = [];
    let issued: number[] = [];
    let sequence = 0;
    let lastClaimed = 0;
    for (let step = 0; step < 60; step++) {
      const action = random.pick(["send", "send", "issue", "claim", "claim", "revoke"]);
      if (action === "send") unissued.push(++sequence);
      else if (action === "issue") {
        tokens.issue(sequence);
        issued.push(...unissued.splice(0));
      } else if (action === "claim") {
        lastClaimed = issued[0] ?? lastClaimed;
        expect(claimToken(tokens)).toBe(issued.shift());
      } else {
        expect(tokens.revoke(sequence)).toBe(lastClaimed);
        issued = [];
        unissued = [];
      }
    }
    tokens.close();
  });
  expect(readdirSync(directory)).toEqual([]);
});
