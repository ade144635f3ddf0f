import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { listServiceUrls, registerService } from "../../../src/cli/service-registry.ts";
import { createLockFile } from "../../../src/core/file-lock.ts";
import { createTempDirectory } from "../../support/directories.ts";

const FIXTURE = "test/fixtures/services-v1/home";
const STORED_RECORD = JSON.parse(readFileSync(join(FIXTURE, "service.json"), "utf8"));
const NEW_URL = "http://127.0.0.1:1";

/** Restores the records of a killed service, whose pid this process now has, as in a restarted container. */
function restoreRegistry(): string {
  const home = createTempDirectory();
  cpSync(FIXTURE, home, { recursive: true });
  for (const path of ["service.json", `services-v1/${STORED_RECORD.id}.json`]) {
    const record = JSON.parse(readFileSync(join(home, path), "utf8"));
    writeFileSync(join(home, path), JSON.stringify({ ...record, home, pid: process.pid }));
  }
  return home;
}

test("a killed service's record is ignored and then deleted, although its pid is in use", () => {
  const home = restoreRegistry();
  expect(listServiceUrls(home)).toEqual([]);
  const unregister = registerService(home, NEW_URL);
  expect(listServiceUrls(home)).toEqual([NEW_URL]);
  unregister();
  expect(readdirSync(home, { recursive: true })).toEqual(["services-v1"]);
});

test("version 1 of a record names its service for as long as that holds its lock", () => {
  const home = restoreRegistry();
  const releaseLock = createLockFile(join(home, `services-v1/${STORED_RECORD.id}.lock`));
  const unregister = registerService(home, NEW_URL);
  expect(listServiceUrls(home)).toEqual([NEW_URL, STORED_RECORD.url]);
  unregister();
  expect(listServiceUrls(home)).toEqual([STORED_RECORD.url]);
  releaseLock();
  expect(listServiceUrls(home)).toEqual([]);
});

test("a running service of release 0.1.0, which has no lock, is found", () => {
  const home = createTempDirectory();
  writeFileSync(join(home, "service.json"), JSON.stringify({ version: 1, home, url: NEW_URL, pid: process.pid }));
  expect(listServiceUrls(home)).toEqual([NEW_URL]);
});
