/** Tests the kernel layers with real system calls, from a Deno that keeps the FFI permission. */
import { constants } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { getDenoPath } from "../../src/workers/process/deno-binary.ts";
import { DENO_ENV } from "../../src/workers/process/environment.ts";
import { STANDALONE_FLAGS } from "../../src/workers/process/launch.ts";
import { createTempDirectory } from "../support/directories.ts";

const { EINVAL, ENOSYS, ENOTTY, EPERM } = constants.errno;

async function runProbe(options: { kernel: string; readOnly?: boolean; scenario?: string }) {
  const outside = createTempDirectory({ file: "" });
  const outfile = join(outside, "probe.js");
  await build({ entryPoints: [join(import.meta.dirname, "kernel-probe.ts")], bundle: true, format: "esm", outfile });
  const otherProcess = execa("cat", { reject: false });
  onTestFinished(() => void otherProcess.kill());
  const args = ["run", ...STANDALONE_FLAGS, "--allow-all", outfile];
  const argument = JSON.stringify({
    ...options,
    hostPid: process.pid,
    argv: [getDenoPath(), ...args],
    env: DENO_ENV,
    otherPid: otherProcess.pid,
    outsidePath: join(outside, "file"),
  });
  return execa(getDenoPath(), [...args, argument], {
    cwd: createTempDirectory({ file: "" }),
    env: DENO_ENV,
    reject: false,
  });
}

async function getReport(options: Parameters<typeof runProbe>[0]) {
  const { stdout, stderr, exitCode } = await runProbe(options);
  expect(exitCode, stderr).toBe(0);
  return JSON.parse(stdout);
}

describe.runIf(process.platform === "linux")("the kernel layers", () => {
  test.each(["auto", "exec"])("refuse calls that an unconfined process can make (kernel %s)", async (kernel) => {
    const control = await getReport({ kernel: "off" });
    const confined = await getReport({ kernel });
    const expectedErrnos = {
      ...Object.fromEntries(Object.keys(control.refused).map((name) => [name, ENOSYS])),
      killOther: EPERM,
      tgkillOther: EPERM,
      setOwner: EINVAL,
      setOwnerByIoctl: ENOTTY,
      clearDeathSignal: EINVAL,
    };
    expect(confined.refused).toEqual(expectedErrnos);
    for (const [name, errno] of Object.entries(expectedErrnos)) expect(control.refused[name], name).not.toBe(errno);
    expect(confined.newer).toEqual({ clone3: ENOSYS, ioUring: ENOSYS });
    for (const [name, errno] of Object.entries(confined.allowed)) expect(errno, name).toBe(0);
    expect(control.otherThread).toEqual({ opensInside: true, opensOutside: true, createsSocket: true });
    expect(confined.otherThread).toEqual({ opensInside: true, opensOutside: false, createsSocket: false });
  });

  test("refuse metadata changes only with readOnly", async () => {
    expect((await getReport({ kernel: "auto" })).metadata).toEqual([0, 0]);
    expect((await getReport({ kernel: "auto", readOnly: true })).metadata).toEqual([EPERM, EPERM]);
  });

  test("report a filter that cannot be installed", async () => {
    const { exitCode, stdout, stderr } = await runProbe({ kernel: "auto", scenario: "install-failure" });
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
    expect(stderr).toContain("Could not install the seccomp filter: Operation not permitted (errno 1)");
  });

  test("accept a second filter that kills the process", async () => {
    const { signal, stdout } = await runProbe({ kernel: "auto", scenario: "second-filter" });
    expect({ signal, stdout }).toEqual({ signal: "SIGSYS", stdout: "installed" });
  });
});
