import { chmodSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { prepareHome } from "../../../src/workspace/home.ts";
import { createTempDirectory } from "../../support/directories.ts";

afterEach(() => void vi.unstubAllEnvs());

test("the option overrides $PEDELEC_HOME, which overrides the platform's directory", () => {
  const base = createTempDirectory();
  vi.stubEnv("HOME", base);
  vi.stubEnv("XDG_STATE_HOME", "");
  vi.stubEnv("PEDELEC_HOME", "");
  expect(prepareHome()).toMatch(new RegExp(`^${base}/.+/pedelec-runtime$`));
  vi.stubEnv("PEDELEC_HOME", join(base, "variable"));
  expect(prepareHome()).toBe(join(base, "variable"));
  expect(prepareHome(join(base, "option"))).toBe(join(base, "option"));
});

test("the directory is private, whether new or existing", () => {
  const existing = createTempDirectory();
  chmodSync(existing, 0o755);
  expect(statSync(prepareHome(join(existing, "new"))).mode & 0o777).toBe(0o700);
  expect(statSync(prepareHome(existing)).mode & 0o777).toBe(0o700);
});

test("a shared directory or a file is rejected and left unchanged", () => {
  const shared = createTempDirectory({ file: "" });
  chmodSync(shared, 0o1777);
  for (const home of [shared, join(shared, "file")]) {
    expect(() => prepareHome(home)).toThrow(expect.objectContaining({ code: "CORE_RUNTIME_UNAVAILABLE" }));
  }
  expect(statSync(shared).mode & 0o7777).toBe(0o1777);
});
