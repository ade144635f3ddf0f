/** Whether `path` is `directory` or is inside it. Both must be absolute and normalized. Faster than `path.relative`. */
export function isWithin(directory: string, path: string): boolean {
  return (
    path.startsWith(directory) &&
    (path.length === directory.length || path[directory.length] === "/" || directory.endsWith("/"))
  );
}
