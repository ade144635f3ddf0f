/** Files that scripts change, and the file and asset methods. */
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { writeFiles } from "../../support/temp-directory.ts";
import type { TimedOperation } from "../timing.ts";
import {
  assertEqual,
  createList,
  createRunOperation,
  createText,
  type Feature,
  type FeatureContext,
  NON_SDK_INTERFACES,
} from "./feature.ts";

/** Sorted, and twenty to a directory. */
function listPaths(prefix: string, fileCount: number): string[] {
  return createList(fileCount, (index) => `${prefix}/${Math.floor(index / 20)}/${index}.txt`).sort();
}

function createEmptyFiles(directory: string, paths: string[]): void {
  writeFiles(directory, Object.fromEntries(paths.map((path) => [path, ""])));
}

function createTrackedRun(
  context: FeatureContext,
  script: string,
  paths: string[],
  type: "created" | "deleted",
): TimedOperation {
  return createRunOperation(
    context,
    { script, trackChanges: true },
    { changes: paths.map((path) => ({ path, type })) },
  );
}

export const FILE_FEATURES: Feature[] = [
  {
    name: "changes:create",
    size: 100,
    unit: "files",
    prepare(context) {
      const { size, seed } = context;
      const script = `for (let index = 0; index < ${size}; index++) {
        const directory = "${seed}/" + Math.floor(index / 20);
        if (index % 20 === 0) Deno.mkdirSync(directory, { recursive: true });
        Deno.writeTextFileSync(directory + "/" + index + ".txt", "x");
      }`;
      return createTrackedRun(context, script, listPaths(`${seed}`, size), "created");
    },
  },
  {
    name: "changes:remove",
    size: 100,
    unit: "files",
    prepare(context) {
      const paths = listPaths("tree", context.size);
      createEmptyFiles(context.workspace, paths);
      return createTrackedRun(context, 'Deno.removeSync("tree", { recursive: true })', paths, "deleted");
    },
  },
  {
    name: "changes:open",
    size: 100,
    unit: "files",
    prepare(context) {
      const { size, seed } = context;
      const script = `for (let index = 0; index < ${size}; index++) Deno.createSync("${seed}-" + index).close()`;
      return createTrackedRun(context, script, createList(size, (index) => `${seed}-${index}`).sort(), "created");
    },
  },
  {
    name: "temp-files",
    size: 100,
    unit: "files",
    prepare(context) {
      const script = `const paths = Array.from({ length: ${context.size} }, () => Deno.makeTempFileSync());
        console.log(new Set(paths).size);`;
      return createRunOperation(context, { script }, { stdout: `${context.size}\n` });
    },
  },
  {
    name: "files:upload",
    size: 2000,
    unit: "KiB",
    excludedInterfaces: ["CLI"],
    prepare({ driver, workspace, size }) {
      const bytes = randomBytes(size * 1024);
      return async () => {
        await driver.uploadFile(bytes, "data");
        return async () => assertEqual(await readFile(join(workspace, "data")), bytes);
      };
    },
  },
  {
    name: "files:read",
    size: 2000,
    unit: "KiB",
    excludedInterfaces: ["CLI"],
    prepare({ driver, workspace, size }) {
      const expectedBytes = new Uint8Array(randomBytes(size * 1024));
      writeFiles(workspace, { data: expectedBytes });
      return async () => {
        const bytes = await driver.readFile("data");
        return () => assertEqual(bytes, expectedBytes);
      };
    },
  },
  {
    name: "files:list",
    size: 200,
    unit: "files",
    excludedInterfaces: ["CLI"],
    prepare({ driver, workspace, size }) {
      const expectedPaths = listPaths("tree", size);
      createEmptyFiles(workspace, expectedPaths);
      return async () => {
        const paths = await driver.listFiles();
        return () => assertEqual(paths, expectedPaths);
      };
    },
  },
  {
    name: "assets:upload-and-read",
    size: 1000,
    unit: "KiB",
    excludedInterfaces: NON_SDK_INTERFACES,
    async prepare({ backend, workspace, size }) {
      const session = await (await backend.pedelec.openWorkspace(workspace)).createSession();
      const expectedText = createText(size);
      return async () => {
        const text = await session.readAsset(await session.uploadAsset(expectedText, "/text.txt"), "text");
        return () => assertEqual(text, expectedText);
      };
    },
  },
  {
    name: "assets:list",
    size: 100,
    unit: "assets",
    excludedInterfaces: NON_SDK_INTERFACES,
    async prepare({ backend, workspace, size }) {
      const session = await (await backend.pedelec.openWorkspace(workspace)).createSession();
      const expectedPaths = listPaths("", size);
      createEmptyFiles(join(workspace, ".pedelec-runtime/assets"), expectedPaths);
      return async () => {
        const assets = await session.listAssets();
        return () => assertEqual(assets.map(({ path }) => path).sort(), expectedPaths);
      };
    },
  },
];
