import { encodeFileContents, type FileContents, type ReadFormat } from "../core/contents.ts";
import type { PedelecError } from "../core/errors.ts";
import { ASSET_DIRECTORY, type WorkspaceFiles } from "../core/service.ts";
import { createInvalidInputError } from "../core/validators.ts";
import { readWorkspaceFile } from "./files.ts";
import { generateRandomId } from "./random-id.ts";

/** A path in the Workspace's asset directory: `/a/b.png` is the file `.pedelec-runtime/assets/a/b.png`. */
export type AssetPath = `/${string}`;

export interface Asset {
  /** The last segment of `path`. */
  name: string;
  path: AssetPath;
  sizeBytes: number;
  /** The file's modification time, in milliseconds since the Unix epoch. */
  modifiedAt: number;
}

/** Each request holds a file descriptor in the process that serves it. */
const STAT_BATCH_SIZE = 32;
/** The prefix of the runtime's temporary files. */
const PRIVATE_PREFIX = ".pedelec-";

export async function uploadAsset(
  files: WorkspaceFiles,
  workspace: string,
  file: FileContents,
  targetPath: AssetPath = generateAssetPath(file),
): Promise<AssetPath> {
  const path = resolveAssetPath(targetPath, "targetPath");
  await files.uploadFile({ workspace, path }, await encodeFileContents(file));
  return targetPath;
}

export function readAsset(
  files: WorkspaceFiles,
  workspace: string,
  path: AssetPath,
  format: ReadFormat,
): Promise<unknown> {
  return readWorkspaceFile(files, { workspace, path: resolveAssetPath(path, "path") }, format);
}

export async function listAssets(files: WorkspaceFiles, workspace: string): Promise<Asset[]> {
  const allPaths = (await files.list({ workspace, path: ASSET_DIRECTORY }, "files").catch(ignoreMissingFile)) ?? [];
  const paths = allPaths.filter((path) => !path.slice(ASSET_DIRECTORY.length).includes(`/${PRIVATE_PREFIX}`));
  const assets: Asset[] = [];
  const addAsset = async (path: string): Promise<void> => {
    const stats = await files.statFile({ workspace, path }).catch(ignoreMissingFile);
    const name = path.slice(path.lastIndexOf("/") + 1);
    if (stats) assets.push({ name, path: path.slice(ASSET_DIRECTORY.length) as AssetPath, ...stats });
  };
  for (let index = 0; index < paths.length; index += STAT_BATCH_SIZE)
    await Promise.all(paths.slice(index, index + STAT_BATCH_SIZE).map(addAsset));
  return assets.sort(
    (a, b) => b.modifiedAt - a.modifiedAt || compareText(a.name, b.name) || compareText(a.path, b.path),
  );
}

/** The random prefix keeps two uploads with the same file name apart. */
function generateAssetPath(file: FileContents): AssetPath {
  return `/upl_${generateRandomId()}${file instanceof File ? `-${file.name.replace(/[/\\]/g, "_")}` : ""}`;
}

/** Returns the Workspace-relative path. */
function resolveAssetPath(path: unknown, field: string): string {
  const [root, ...segments] = typeof path === "string" ? path.split("/") : [];
  const isValidSegment = (segment: string): boolean => !["", ".", ".."].includes(segment) && !segment.includes("\\");
  if (root === "" && segments.length > 0 && segments.every(isValidSegment)) return `${ASSET_DIRECTORY}${path}`;
  const expected = 'a path such as "/images/logo.png", without a backslash or an empty, "." or ".." segment';
  throw createInvalidInputError(field, expected, path);
}

function ignoreMissingFile(error: PedelecError): undefined {
  if (error.code !== "WORKSPACE_FILE_NOT_FOUND") throw error;
}

function compareText(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
