import { spawn } from "node:child_process";
import { once } from "node:events";
import { openSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { createTempDirectory } from "../../support/directories.ts";
import { MAIN } from "./command.ts";

/** Each rejection logs about 150 bytes, and together they exceed the buffers of a pipe. */
const REQUEST_COUNT = 3000;

test.runIf(process.platform === "linux").each(["a full disk", "a closed pipe", "a pipe that is not read"])(
  "serve responds, and exits on SIGTERM, with its log on %s",
  async (condition) => {
    const stderr = condition === "a full disk" ? openSync("/dev/full", "w") : "pipe";
    // Not execa, which reads every pipe.
    const child = spawn(process.execPath, [MAIN, "serve", "--port", "0"], {
      cwd: createTempDirectory(),
      env: { ...process.env, PEDELEC_HOME: createTempDirectory() },
      stdio: ["ignore", "pipe", stderr],
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    if (condition === "a closed pipe") child.stderr?.destroy();
    const url = `${(await once(child.stdout, "data"))[0]}`.trim();
    for (let index = 0; index < REQUEST_COUNT; index++) {
      const response = await fetch(`${url}/v1/stats`);
      await response.arrayBuffer();
      expect(response.status).toBe(401);
    }
    child.kill("SIGTERM");
    expect(await once(child, "exit")).toEqual([0, null]);
  },
);
