import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** Returns the directories of this process's cgroup and its ancestors, each of which can have a limit. */
export function listCgroupDirectories(controller: string, root: string): string[] {
  const directories: string[] = [];
  for (const [, controllers = "", cgroup = ""] of readText(join(root, "proc/self/cgroup")).matchAll(
    /^\d+:(.*?):(\/.*)$/gm,
  )) {
    // Version 2 has one hierarchy, with no controller names.
    if (controllers !== "" && !controllers.split(",").includes(controller)) continue;
    for (let path = cgroup, child = ""; path !== child; child = path, path = dirname(path)) {
      directories.push(join(root, "sys/fs/cgroup", controllers, path));
    }
  }
  return directories;
}

/** Returns `NaN` if the file is missing or contains `max`. */
export function readNumber(path: string): number {
  return Number.parseInt(readText(path), 10);
}

/** Returns "" if the file cannot be read, as on a system without that interface. */
export function readText(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}
