import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createTempDirectory } from "../support/temp-directory.ts";
import { type Client, openClient } from "./clients.ts";
import { compareOperations, type TimedOperation } from "./timing.ts";

const MIB = 2 ** 20;
const FILES_PER_DIRECTORY = 20;

export async function measureListing(): Promise<void> {
  for (const fileCount of [10_000, 100_000]) {
    const paths = Array.from({ length: fileCount }, (_, index) => {
      const directoryIndex = Math.floor(index / FILES_PER_DIRECTORY);
      return `package-${directoryIndex % 100}/directory-${directoryIndex}/file-${index}.ts`;
    }).sort();
    using directory = createTempDirectory(Object.fromEntries(paths.map((path) => [path, ""])));
    await using client = await openClient("embedded", directory.path);
    await compareOperations("listFiles", `${fileCount}`, 5, {
      async "find | sort"() {
        const text = execSync("find * -type f | LC_ALL=C sort", { cwd: directory.path, maxBuffer: 100 * MIB });
        const actualPaths = text.toString().trimEnd().split("\n");
        return () => assert.deepEqual(actualPaths, paths);
      },
      async embedded() {
        const actualPaths = await client.workspace.listFiles();
        return () => assert.deepEqual(actualPaths, paths);
      },
    });
  }
}

export async function measureUpload(): Promise<void> {
  using directory = createTempDirectory();
  await using embedded = await openClient("embedded", directory.path);
  await using service = await openClient("service", directory.path);
  await using redis = await openClient("Redis", directory.path);
  const filePath = join(directory.path, "upload");
  for (const sizeMib of [10, 100]) {
    const bytes = randomBytes(sizeMib * MIB);
    const withVerification =
      (write: () => Promise<unknown>): TimedOperation =>
      async () => {
        await write();
        return async () => {
          assert.ok(bytes.equals(await readFile(filePath)));
          await rm(filePath);
        };
      };
    const createUpload = ({ workspace }: Client): TimedOperation =>
      withVerification(() => workspace.uploadFile(bytes, "upload"));
    await compareOperations("uploadFile", `${sizeMib} MiB`, 3, {
      // `uploadFile` flushes to disk before it resolves, so the baseline does too.
      "writeFile, flushed": withVerification(() => writeFile(filePath, bytes, { flush: true })),
      writeFile: withVerification(() => writeFile(filePath, bytes)),
      embedded: createUpload(embedded),
      service: createUpload(service),
      Redis: createUpload(redis),
    });
  }
}
