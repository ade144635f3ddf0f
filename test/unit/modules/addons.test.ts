import { expect, test } from "vitest";
import { bundleModule } from "../../../src/modules/bundle.ts";
import { createTempDirectory } from "../../support/directories.ts";

test.each(["bindings", "node-gyp-build"])(
  "an addon loaded by %s is rejected, unless it is optional",
  async (loader) => {
    const from = createTempDirectory({
      [`node_modules/${loader}/index.js`]: "module.exports = (path) => require(path);",
      "required.cjs": `module.exports = () => require("${loader}")(__dirname);`,
      "optional.cjs": `try { exports.kind = require("${loader}")(__dirname); } catch { exports.kind = "fallback"; }`,
    });
    const bundleEntry = (specifier) => bundleModule({ name: "fast", specifier, from });
    await expect(bundleEntry("./required.cjs")).rejects.toThrow(/"fast".*required\.cjs:1:.*native addon/);
    const { text } = await bundleEntry("./optional.cjs");
    expect((await import(`data:text/javascript;base64,${btoa(text)}`)).kind).toBe("fallback");
  },
);

test("a package that searches for a per-platform addon is rejected, unless it has a fallback", async () => {
  const bundleWithFallback = (fallback: string) => {
    const from = createTempDirectory({
      "node_modules/image/package.json": '{ "optionalDependencies": { "image-native": "1" } }',
      "node_modules/image/index.js": `for (const name of ["image-native"]) try { module.exports = require(name + "/image.node"); } catch { ${fallback} }`,
      "node_modules/image-native/image.node": "",
    });
    return bundleModule({ name: "image", specifier: "image", from });
  };
  await expect(bundleWithFallback('throw new Error("unsupported platform");')).rejects.toMatchObject({
    code: "MODULE_PREPARATION_FAILED",
    message: expect.stringMatching(
      /"image".*native addon node_modules\/image-native\/image\.node.*unsupported platform/,
    ),
  });
  expect((await bundleWithFallback("exports.slow = true;")).text).toContain("exports.slow");
});
