import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { PedelecError } from "../core/errors.ts";
import { createLockFile, isFileLocked, LOCK_SUFFIX } from "../core/file-lock.ts";
import { getErrnoName } from "../workspace/failures.ts";

/*
 * Lets commands find the services that run on a state directory. Each service has a record of its own in
 * `services-v1/`, so that none can overwrite another's. `service.json` is a copy of the default service's record.
 */
const REGISTRY_DIRECTORY = "services-v1";
const RECORD_SUFFIX = ".json";
const DEFAULT_RECORD_FILE = "service.json";

interface ServiceRecord {
  version: number;
  home: string;
  url: string;
  pid: number;
  /** Names the service's record and lock in the registry. A service of release 0.1.0 has neither. */
  id?: string;
}

/** Registers this process's service as the default one, and returns a function that unregisters it. */
export function registerService(stateDirectory: string, url: string): () => void {
  const id = `${Date.now()}-${randomUUID()}`;
  const record = { version: 1, home: stateDirectory, url, pid: process.pid, id };
  const defaultPath = join(stateDirectory, DEFAULT_RECORD_FILE);
  const recordPath = join(stateDirectory, REGISTRY_DIRECTORY, id + RECORD_SUFFIX);
  mkdirSync(join(stateDirectory, REGISTRY_DIRECTORY), { recursive: true, mode: 0o700 });
  for (const path of listRecordPaths(stateDirectory)) {
    const lockPath = getLockPath(stateDirectory, basename(path, RECORD_SUFFIX));
    if (!isFileLocked(lockPath)) for (const stalePath of [lockPath, path]) rmSync(stalePath, { force: true });
  }
  const releaseLock = createLockFile(getLockPath(stateDirectory, id));
  for (const path of [recordPath, defaultPath]) writeRecord(path, record);
  return () => {
    rmSync(recordPath, { force: true });
    releaseLock();
    const [successor] = listLiveRecords(stateDirectory);
    if (successor) writeRecord(defaultPath, successor);
    else rmSync(defaultPath, { force: true });
  };
}

/** Returns the URLs of the services that are running on the state directory, the default one first. */
export function listServiceUrls(stateDirectory: string): string[] {
  return [...new Set(listLiveRecords(stateDirectory).map(({ url }) => url))];
}

function listLiveRecords(stateDirectory: string): ServiceRecord[] {
  const paths = [join(stateDirectory, DEFAULT_RECORD_FILE), ...listRecordPaths(stateDirectory)];
  return paths.flatMap((path) => readLiveRecord(path, stateDirectory) ?? []);
}

/** Newest first. */
function listRecordPaths(stateDirectory: string): string[] {
  const directory = join(stateDirectory, REGISTRY_DIRECTORY);
  try {
    const names = readdirSync(directory).filter((name) => name.endsWith(RECORD_SUFFIX));
    return names.sort((a, b) => b.localeCompare(a)).map((name) => join(directory, name));
  } catch (error) {
    if (getErrnoName(error) === "ENOENT") return [];
    throw error;
  }
}

function getLockPath(stateDirectory: string, id: string): string {
  return join(stateDirectory, REGISTRY_DIRECTORY, id + LOCK_SUFFIX);
}

function writeRecord(path: string, record: ServiceRecord): void {
  const temporaryPath = `${path}.${process.pid}.tmp`;
  writeFileSync(temporaryPath, `${JSON.stringify(record)}\n`, { mode: 0o600, flush: true });
  renameSync(temporaryPath, path);
}

function readLiveRecord(path: string, stateDirectory: string): ServiceRecord | undefined {
  try {
    const record = JSON.parse(readFileSync(path, "utf8")) as ServiceRecord;
    if (record.version !== 1) throw new Error(`it has version ${record.version}, and this release reads version 1`);
    // A copy of a state directory is not served by the original's service.
    if (record.home !== stateDirectory) return undefined;
    // A killed service leaves its record behind, and a restarted container reuses its pid.
    if (record.id !== undefined && !isFileLocked(getLockPath(stateDirectory, record.id))) return undefined;
    // Signal 0 fails for a service in another container, whose URL would mean another address here.
    process.kill(record.pid, 0);
    return record;
  } catch (cause) {
    // EPERM means that another user's process has since been given the pid.
    if (["ENOENT", "ESRCH", "EPERM"].includes(getErrnoName(cause))) return undefined;
    const message = `${path} cannot be used: ${(cause as Error).message}. Delete it if no service is running.`;
    throw new PedelecError("CORE_RUNTIME_UNAVAILABLE", message, { cause });
  }
}
