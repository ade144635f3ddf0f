import { expect, test } from "vitest";
import { isLoopback } from "../../../src/core/host-patterns.ts";
import { isWithin } from "../../../src/core/paths.ts";

test("isWithin compares complete path segments", () => {
  const paths = ["/", "/a", "/a/b", "/ab", "/b/a"];
  expect(paths.filter((path) => isWithin("/a", path))).toEqual(["/a", "/a/b"]);
  expect(paths.filter((path) => isWithin("/", path))).toEqual(paths);
});

test("isLoopback rejects a hostname that only has a loopback prefix", () => {
  const local = ["localhost", "127.0.0.1", "127.1", "::1", "[::1]"];
  const others = ["localhost.example", "127.0.0.1.example", "127.example", "0.0.0.0", "::", "[::12]"];
  expect([...local, ...others].filter(isLoopback)).toEqual(local);
});
