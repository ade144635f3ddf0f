import { decodeFileContents, READ_FORMATS, type ReadFormat } from "../core/contents.ts";
import type { WorkspaceFiles, WorkspaceLocation } from "../core/service.ts";
import { createEnumValidator } from "../core/validators.ts";

const validateFormat = createEnumValidator(READ_FORMATS);

/** Reads a file as text, as parsed JSON, or as a `File` with its media type and modification time. */
export async function readWorkspaceFile(
  files: WorkspaceFiles,
  file: WorkspaceLocation,
  format: ReadFormat,
): Promise<unknown> {
  validateFormat(format, "format");
  if (format !== "file") return decodeFileContents(await files.readFile(file), format, file.path);
  // The table of media types is loaded on first use, to keep it out of every program's startup.
  const [bytes, { modifiedAt }, { default: mime }] = await Promise.all([
    files.readFile(file),
    files.statFile(file),
    import("mime"),
  ]);
  const name = file.path.slice(file.path.lastIndexOf("/") + 1);
  // `getType` would take a name without a dot, such as "json", for an extension.
  const type = (name.includes(".") && mime.getType(name)) || "application/octet-stream";
  return new File([bytes], name, { type, lastModified: modifiedAt });
}
