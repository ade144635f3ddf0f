import { afterEach, expect, test, vi } from "vitest";
import { getUnsupportedReason } from "../../../src/workers/fork-server/platform.ts";
import { readProcFile } from "../../../src/workers/process/process-status.ts";

vi.mock("../../../src/workers/process/process-status.ts");
afterEach(() => vi.unstubAllGlobals());

const formatSmaps = (pageKb: number): string =>
  `00400000-00401000 r--p 00000000 fe:00 1 /node\nSize:                 64 kB\nKernelPageSize:       ${pageKb} kB\n`;

function stubMachine(platform: string, arch: string, smaps: string): void {
  vi.mocked(readProcFile).mockReturnValue(smaps);
  vi.stubGlobal("process", { ...process, platform, arch });
}

test.each([
  ["linux", "x64", "", undefined],
  ["linux", "arm64", formatSmaps(4), undefined],
  ["linux", "arm64", "", undefined],
  ["linux", "arm64", formatSmaps(16), "they need a page size of 4 KiB, and this kernel's is 16 KiB"],
  ["linux", "arm64", formatSmaps(64), "they need a page size of 4 KiB, and this kernel's is 64 KiB"],
  ["linux", "s390x", formatSmaps(4), "they need Linux on x64 or arm64"],
  ["darwin", "arm64", "", "they need Linux on x64 or arm64"],
])("checkpoint support on %s %s with smaps %j", (platform, arch, smaps, expected) => {
  stubMachine(platform, arch, smaps);
  expect(getUnsupportedReason(true)).toBe(expected);
});

test("checkpoints are the default on x64, and must be requested on arm64", () => {
  stubMachine("linux", "x64", formatSmaps(4));
  expect(getUnsupportedReason(false)).toBeUndefined();
  stubMachine("linux", "arm64", formatSmaps(4));
  expect(getUnsupportedReason(false)).toContain("PEDELEC_CHECKPOINT=on");
});
