// Prints what `fetch` does. Its arguments are the origins of two servers with the same routes.
const [origin, otherOrigin] = Deno.args;
const post = (body, init) => ({ method: "POST", body, ...init });
const streamOf = (...texts) => ReadableStream.from(texts.map((text) => new TextEncoder().encode(text)));
const redirect = (status, to) => `${origin}/redirect?status=${status}&to=${encodeURIComponent(to)}`;
const form = new FormData();
form.set("file", new File(["héllo"], "a.txt"));

async function describe(input, init) {
  const response = await fetch(input, init);
  const { status, statusText, ok, url, redirected, type, headers } = response;
  const endToEndHeaders = [...headers].filter(([name]) => name !== "connection" && name !== "keep-alive");
  return [status, statusText, ok, url, redirected, type, endToEndHeaders, response.body && (await response.text())];
}

const cases = {
  get: () => describe(`${origin}/echo?a=1#hash`),
  headers: () =>
    describe(`${origin}/echo`, { headers: { Host: "a.test", "X-A": "é", "User-Agent": "a", "Content-Length": "9" } }),
  userInfo: () => describe(`${origin.replace("//", "//a%20b:c@")}/echo`),
  emptyPost: () => describe(`${origin}/echo`, post()),
  text: () => describe(`${origin}/echo`, post("héllo")),
  largeBytes: () => describe(`${origin}/echo`, post(Uint8Array.from({ length: 1e6 }, (_, index) => index % 251))),
  blob: () => describe(`${origin}/echo`, post(new Blob(["a", "b"], { type: "a/b" }))),
  parameters: () => describe(`${origin}/echo`, post(new URLSearchParams({ a: "b c" }))),
  form: () => describe(`${origin}/form`, post(form)),
  stream: () => describe(`${origin}/echo`, post(streamOf("a", "", "b"))),
  request: () => describe(new Request(`${origin}/echo`, { method: "PATCH", body: "a" })),
  head: () => describe(`${origin}/encoded?as=gzip`, { method: "HEAD" }),
  noContent: () => describe(`${origin}/status?status=204`),
  notFound: () => describe(`${origin}/status?status=404`),
  gzip: () => describe(`${origin}/encoded?as=gzip`),
  brotli: () => describe(`${origin}/encoded?as=br`),
  identity: () => describe(`${origin}/encoded?as=gzip`, { headers: { "accept-encoding": "identity" } }),
  range: () => describe(`${origin}/echo`, { headers: { range: "bytes=0-1" } }),
  found: () => describe(redirect(302, "/echo"), post("a", { headers: { authorization: "a" } })),
  seeOther: () => describe(redirect(303, "/echo"), { method: "PUT", body: "a" }),
  temporary: () => describe(redirect(307, "/form"), post(form)),
  permanent: () => describe(redirect(308, "/echo"), post("a")),
  crossOrigin: () =>
    describe(redirect(302, `${otherOrigin}/echo`), { headers: { authorization: "a", cookie: "b", "x-a": "c" } }),
  manual: () => describe(redirect(301, "/echo"), { redirect: "manual" }),
  noLocation: () => describe(`${origin}/status?status=302`),
  redirectError: () => describe(redirect(301, "/echo"), { redirect: "error" }),
  redirectLoop: () => describe(`${origin}/loop`),
  redirectToFile: () => describe(redirect(302, "file:///none")),
  redirectStream: () => describe(redirect(307, "/echo"), post(streamOf("a"))),
  disconnect: () => describe(`${origin}/disconnect`),
  truncated: () => describe(`${origin}/truncated`).catch(({ name }) => name),
  abortedBefore: () => describe(`${origin}/echo`, { signal: AbortSignal.abort("reason") }),
  timeout: () => describe(`${origin}/hang`, { signal: AbortSignal.timeout(1) }),
  async abortedBody() {
    const controller = new AbortController();
    const response = await fetch(`${origin}/endless`, controller);
    const text = response.text();
    controller.abort();
    return await text;
  },
  async immutable() {
    (await fetch(`${origin}/echo`)).headers.set("a", "b");
  },
  async clone() {
    const response = await fetch(redirect(302, "/status?status=200"));
    const copy = response.clone();
    return [
      copy.url,
      copy.redirected,
      copy.headers.getSetCookie(),
      await copy.text(),
      await response.text(),
      response.bodyUsed,
    ];
  },
  async byob() {
    const reader = (await fetch(`${origin}/status?status=200`)).body.getReader({ mode: "byob" });
    return [
      await reader.read(new Uint8Array(2)),
      await reader.read(new Uint8Array(9)),
      await reader.read(new Uint8Array(9)),
    ];
  },
  async cancel() {
    return await (await fetch(`${origin}/endless`)).body.cancel();
  },
  async unreadBody() {
    return (await fetch(`${origin}/endless`)).status;
  },
  async replacedGlobals() {
    globalThis.Response = globalThis.ReadableStream = undefined;
    return await describe(`${origin}/status?status=200`);
  },
};

for (const [name, run] of Object.entries(cases))
  console.log(name, JSON.stringify(await run().catch((error) => [`${error}`, error.cause instanceof Error])));
