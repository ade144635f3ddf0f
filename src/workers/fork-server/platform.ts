import { readProcFile } from "../process/process-status.ts";

const REQUIRED_PAGE_KB = 4;

/** Returns why this machine gets no checkpoints, if that is known without a self-test. `isRequested` means a mode is set. */
export function getUnsupportedReason(isRequested: boolean): string | undefined {
  const { platform, arch } = process;
  if (platform !== "linux" || (arch !== "x64" && arch !== "arm64")) return "they need Linux on x64 or arm64";
  if (arch === "x64") return undefined;
  const pageKb = Number(/^KernelPageSize: +(\d+) kB$/m.exec(readProcFile("/proc/self/smaps"))?.[1] ?? REQUIRED_PAGE_KB);
  if (pageKb !== REQUIRED_PAGE_KB)
    return `they need a page size of ${REQUIRED_PAGE_KB} KiB, and this kernel's is ${pageKb} KiB`;
  return isRequested ? undefined : "on arm64 they are only partly tested, and need PEDELEC_CHECKPOINT=on";
}
