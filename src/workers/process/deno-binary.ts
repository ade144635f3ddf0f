import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { PedelecError } from "../../core/errors.ts";

/** The ELF interpreter of Deno's Linux builds. Without it, `execve` fails with an ENOENT that seems to be about Deno. */
const GLIBC_LOADERS: Partial<Record<NodeJS.Architecture, string>> = {
  x64: "/lib64/ld-linux-x86-64.so.2",
  arm64: "/lib/ld-linux-aarch64.so.1",
};

/**
 * Returns the path of the pinned Deno binary in its platform package. The `deno` package's install script may not have
 * run, and its launcher would add a Node.js startup to every worker.
 */
export function getDenoPath(): string {
  const { platform, arch } = process;
  const packageName = `@deno/${platform}-${arch}${platform === "linux" ? "-glibc" : ""}`;
  try {
    const launcherManifest = createRequire(import.meta.url).resolve("deno/package.json");
    const directory = dirname(createRequire(launcherManifest).resolve(`${packageName}/package.json`));
    if (!isLoaderMissing()) return join(directory, platform === "win32" ? "deno.exe" : "deno");
  } catch (cause) {
    throw new PedelecError("DENO_RUNTIME_UNAVAILABLE", explainUnavailability(packageName), { cause });
  }
  throw new PedelecError("DENO_RUNTIME_UNAVAILABLE", explainUnavailability(packageName));
}

function isLoaderMissing(): boolean {
  return process.platform === "linux" && !existsSync(GLIBC_LOADERS[process.arch] ?? "");
}

function explainUnavailability(packageName: string): string {
  const { platform, arch } = process;
  if (!["linux", "darwin", "win32"].includes(platform) || !["x64", "arm64"].includes(arch)) {
    return `Deno has no build for ${platform} on ${arch}. It supports Linux, macOS and Windows, on x64 and arm64.`;
  }
  if (platform === "linux" && !isNodeLinkedToGlibc()) {
    return "Deno needs glibc, but this system uses musl, as Alpine does. Use a glibc system, such as the image node:26-slim.";
  }
  if (isLoaderMissing()) return `Deno needs glibc's dynamic loader, but ${GLIBC_LOADERS[arch]} does not exist.`;
  return `Deno is missing: the package ${packageName} is not installed. Reinstall with optional dependencies.`;
}

function isNodeLinkedToGlibc(): boolean {
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return header.glibcVersionRuntime !== undefined;
}
