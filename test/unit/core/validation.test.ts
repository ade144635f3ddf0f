import { describe, expect, test } from "vitest";
import { MAX_DELAY_MS, MAX_SCRIPT_BYTES } from "../../../src/core/limits.ts";
import { validateRunRequest, validateServiceOptions } from "../../../src/core/request-validation.ts";

const request = { workspace: "/data", script: "" };

function withCode(code: string): Error {
  return expect.objectContaining({ code });
}

describe("a run request", () => {
  test.each([
    [{ timeoutMs: 0 }, "options.timeoutMs takes a positive integer, but got 0."],
    [{ timeoutMs: "5" }, 'options.timeoutMs takes a positive integer, but got "5".'],
    [{ timeoutMs: 5n }, "options.timeoutMs takes a positive integer, but got 5n."],
    [{ queueTimeoutMs: Infinity }, "options.queueTimeoutMs takes a positive integer, but got Infinity."],
    [{ maxOutputBytes: -1 }, "options.maxOutputBytes takes an integer of 0 or more, but got -1."],
    [{ maxMemoryMb: null }, "options.maxMemoryMb takes a positive integer, but got null."],
    [{ args: ["a", 1] }, "options.args[1] takes a string, but got 1."],
    [{ args: ["a\0"] }, "options.args[0] takes a string without NUL characters"],
    [{ readOnly: Object.create(null) }, "options.readOnly takes true or false, but got an object."],
    [{ timeout: 5 }, 'options has no option "timeout". Its settings are timeoutMs, '],
    [{ constructor: 5 }, 'options has no option "constructor".'],
    [[], "options takes an object, but got an array."],
  ])("names what is wrong with %o", (options, message) => {
    expect(() => validateRunRequest({ ...request, options })).toThrow(message);
    expect(() => validateRunRequest({ ...request, options })).toThrow(withCode("INVALID_INPUT"));
  });

  test("treats an undefined option as absent", () => {
    expect(validateRunRequest({ ...request, options: { timeoutMs: undefined } }).options).toStrictEqual({});
  });

  test("clamps delays to the maximum of setTimeout", () => {
    const { options } = validateRunRequest({ ...request, options: { timeoutMs: 2 ** 31, queueTimeoutMs: 1e300 } });
    expect(options).toEqual({ timeoutMs: MAX_DELAY_MS, queueTimeoutMs: MAX_DELAY_MS });
  });

  test("measures a script in UTF-8 bytes", () => {
    const largestScript = "é".repeat(MAX_SCRIPT_BYTES / 2);
    expect(validateRunRequest({ ...request, script: largestScript }).script.length).toBe(largestScript.length);
    expect(() => validateRunRequest({ ...request, script: `${largestScript};` })).toThrow(
      withCode("MESSAGE_TOO_LARGE"),
    );
  });

  test("shows only the start of a long value", () => {
    expect(() => validateRunRequest({ ...request, options: { args: "x".repeat(1e6) } })).toThrow(/^.{0,150}$/);
  });
});

test("a nested service option is named in full", () => {
  expect(() => validateServiceOptions({ limits: { timeoutMs: 1.5 } }, "options")).toThrow(
    "options.limits.timeoutMs takes a positive integer, but got 1.5.",
  );
});
