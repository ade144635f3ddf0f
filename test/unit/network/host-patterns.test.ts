import { expect, test } from "vitest";
import {
  findUncoveredHost,
  getDestination,
  intersectHosts,
  matchesDestination,
  parseHostPatterns,
} from "../../../src/core/host-patterns.ts";
import { validateHosts, validateSecrets } from "../../../src/core/run-options.ts";
import { DestinationPolicy, isPublicAddress } from "../../../src/workers/network/destination-policy.ts";

const allowsUrl = (hosts: string[], url: string): boolean =>
  parseHostPatterns(hosts).some((pattern) => matchesDestination(pattern, getDestination(new URL(url))));

test.each([
  ["API.Example.com.", "api.example.com"],
  ["*.bücher.example:8443", "*.xn--bcher-kva.example:8443"],
  ["[0:0::1]:80", "[::1]:80"],
  ["0x7f.1", "127.0.0.1"],
  ["*:443", "*:443"],
])("normalizes %s", (pattern, expected) => expect(validateHosts([pattern], "allowNet")).toEqual([expected]));

// biome-ignore format: a plain list
test.each([
  "", " a.test", "https://a.test", "a.test/v1", "user@a.test", "a.test:0", "a.test:65536", "a.test:", "::1", "*a.test",
  "a.*.test", "*.", "*.127.0.0.1", "＊.a.test", ".a.test", "a.test,b.test",
])("rejects the pattern %j", (pattern) =>
  expect(() => validateHosts([pattern], "allowNet")).toThrow(/^allowNet\[0\] takes a host such as/));

test.each([
  ["a.test", "https://A.test.:8443/", true],
  ["a.test", "https://b.a.test/", false],
  ["a.test", "https://a.test@b.test/", false],
  ["a.test:443", "https://a.test/", true],
  ["a.test:443", "http://a.test/", false],
  ["*.a.test", "https://c.b.a.test/", true],
  ["*.a.test", "https://a.test/", false],
  ["*.a.test", "https://ba.test/", false],
])("%s matching %s is %s", (pattern, url, expected) => expect(allowsUrl([pattern], url)).toBe(expected));

test("an intersection allows exactly what both lists do, and exceeds neither", () => {
  const names = ["a.test", "b.a.test", "c.b.a.test", "b.test"];
  const patterns = [...names, "*", "*.test", "*.a.test", "*.b.a.test"].flatMap((host) => [
    host,
    `${host}:81`,
    `${host}:82`,
  ]);
  const urls = [...names, "x.b.a.test", "x.a.test", "x.test", "x"].flatMap((name) =>
    [81, 82, 83].map((port) => `http://${name}:${port}`),
  );
  const listAllowed = (hosts: string[]): string[] => urls.filter((url) => allowsUrl(hosts, url));
  for (const first of patterns) {
    for (const second of patterns) {
      const expected = listAllowed([first]).filter((url) => allowsUrl([second], url));
      expect(listAllowed(intersectHosts([first], [second]))).toEqual(expected);
      expect(findUncoveredHost([first], [second]) === undefined).toBe(expected.length === listAllowed([first]).length);
    }
  }
});

test("no wildcard lets a client name an address", () => {
  expect(findUncoveredHost(["10.0.0.1"], ["*"])).toBe("10.0.0.1");
  expect(intersectHosts(["10.0.0.1"], ["*"])).toEqual([]);
  expect(findUncoveredHost(["10.0.0.1:80"], ["10.0.0.1"])).toBeUndefined();
});

// biome-ignore format: one line for each family
test.each([
  "0.0.0.0", "127.8.0.1", "10.0.0.1", "172.31.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "192.0.0.1", "198.18.0.1", "224.0.0.1", "255.255.255.255",
  "::", "::1", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1", "2001::1", "2002:a00:1::", "4000::1",
  "::ffff:10.0.0.1", "::ffff:7f00:1", "::a00:1", "64:ff9b::a00:1", "64:ff9b:1::1",
])("%s is not public", (address) => expect(isPublicAddress(address)).toBe(false));

test.each(["93.184.215.14", "172.32.0.1", "2606:2800::1", "::ffff:93.184.215.14", "64:ff9b::5db8:d70e"])(
  "%s is public",
  (address) => expect(isPublicAddress(address)).toBe(true),
);

test("keeps only the public and the named addresses of a host", () => {
  const policy = new DestinationPolicy(["*", "10.0.0.1:81", "[fd00::1]"]);
  const addresses = ["10.0.0.1", "10.0.0.2", "93.184.215.14", "fd00:0::1"].map((address) => ({ address, family: 0 }));
  const filterAddresses = (port: number): string[] =>
    policy.filterAddresses({ hostname: "a.test", port }, addresses).map(({ address }) => address);
  expect(filterAddresses(81)).toEqual(["10.0.0.1", "93.184.215.14", "fd00:0::1"]);
  expect(filterAddresses(82)).toEqual(["93.184.215.14", "fd00:0::1"]);
  expect(() => policy.assertHostAllowed({ hostname: "10.0.0.2", port: 81 })).toThrow("allowNet does not name it");
});

test.each([
  { KEY: "confidential" },
  { KEY: { value: "confidential\n", hosts: ["a.test"] } },
  { KEY: { value: "confidential", hosts: [] } },
  { KEY: { value: "confidential", hosts: ["*"] } },
  { "confidential-name": { value: "value", hosts: ["a.test"] } },
  { KEY: { value: "abc", hosts: ["a.test"] } },
])("rejects %j without quoting it", (secrets) =>
  expect(() => validateSecrets(secrets, "secrets")).toThrow(/^secrets(?!.*confidential)/s),
);
