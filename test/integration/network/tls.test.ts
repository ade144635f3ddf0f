import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { getCACertificates, setDefaultCACertificates } from "node:tls";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { createPlaceholder } from "../../../src/core/secrets.ts";
import { describeWith } from "../../support/programs.ts";
import { createFetchFixture } from "./fixture.ts";

describeWith("openssl", "https", () => {
  test("verifies the certificate against the URL's host before it sends a secret", async () => {
    const keyFlags = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -".split(" ");
    const nameFlags = ["-subj", "/CN=a.test", "-addext", "subjectAltName=DNS:a.test"];
    const { stdout: pem } = await execa("openssl", ["req", "-x509", ...keyFlags, ...nameFlags]);
    const receivedKeys: unknown[] = [];
    const server = createServer({ key: pem, cert: pem }, ({ headers }, response) => {
      receivedKeys.push(headers.key);
      response.end("ok");
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());
    const { port } = server.address() as AddressInfo;
    const { evaluate } = createFetchFixture({
      allowNet: ["*.test", `127.0.0.1:${port}`],
      secrets: { KEY: { value: "sk-0123", hosts: ["*.test"] } },
    });
    const getText = (hostname: string) =>
      evaluate(
        `return await getText("https://${hostname}:${port}", { headers: { key: "${createPlaceholder("KEY")}" } })`,
      );

    expect(await getText("a.test")).toMatch(/^TypeError: fetch failed: self-signed certificate/);
    const defaultCertificates = getCACertificates();
    setDefaultCACertificates([pem.slice(pem.indexOf("-----BEGIN CERTIFICATE"))]);
    onTestFinished(() => setDefaultCACertificates(defaultCertificates));
    expect(await getText("b.test")).toContain("does not match certificate");
    expect(await getText("a.test")).toBe("ok");
    expect(receivedKeys).toEqual(["sk-0123"]);
  });
});
