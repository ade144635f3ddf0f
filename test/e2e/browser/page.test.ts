import { request } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createClient, startTenantServer } from "../../integration/server/requests.ts";
import { createTestClient } from "../../support/client.ts";
import { createTempDirectory } from "../../support/directories.ts";
import { startLoopbackServer } from "../../support/http-server.ts";
import { reservePort } from "../../support/ports.ts";
import { describeWith } from "../../support/programs.ts";
import { startTestNode, startTestRedis } from "../../support/redis.ts";
import { startTestServer } from "../../support/served.ts";
import { describeInChromium } from "./chromium.ts";
import { startServeCommand, TOKEN } from "./served.ts";

const TAG = `<img src=x onerror="document.title='parsed'">`;
const HUNG_SCRIPT = "await new Promise(() => setInterval(() => {}, 1e6))";
const ANY_TEXT = expect.any(String);
const DATE_TIME = expect.stringMatching(/^\w{3} \d+, \d{4}, \d\d:\d\d:\d\d$/);
const AGE = expect.stringMatching(/^[\d.]+ m?s$/);

const pollText = (page, selector) => expect.poll(() => page.textContent(selector));
const pollStatus = (page) => pollText(page, "#status");
const getRows = (page, id): Promise<string[][]> =>
  page.locator(`#${id} tr`).evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
const pollRows = (page, id) => expect.poll(() => getRows(page, id));
const getFigures = (page, id) => page.locator(`#${id} .figures b`).allTextContents();

/** Starts a reverse proxy that serves `getTarget()` below `/tools/pedelec/`, and nothing elsewhere. */
function startProxy(getTarget: () => string) {
  return startLoopbackServer((incoming, outgoing) => {
    const path = /^\/tools\/pedelec(\/.*)/.exec(incoming.url)?.[1];
    if (path === undefined) return void outgoing.writeHead(404).end();
    const { method, headers } = incoming;
    const upstream = request(getTarget() + path, { method, headers }, (response) =>
      response.pipe(outgoing.writeHead(response.statusCode, response.headers)),
    );
    incoming.pipe(upstream.on("error", () => outgoing.writeHead(502).end("Bad Gateway")));
  });
}

describeInChromium("the live page", (openTab) => {
  async function openPage({ url, token }) {
    const tab = await openTab();
    await tab.page.goto(`${url}/#token=${token}`);
    await pollStatus(tab.page).toBe("Live");
    return tab;
  }

  test("shows each failure's name, message and run, with text from scripts as text", async () => {
    const root = createTempDirectory({ [`${TAG}/a.txt`]: "" });
    const server = await startTestServer({}, { workspaceRoots: [root] });
    const { page, errors, requests } = await openPage(server);
    expect(await page.getByText("No runs in the last 24 hours.").isVisible()).toBe(true);

    const path = join(root, TAG);
    const client = createClient(server);
    const workspace = await client.openWorkspace(path);
    const tag = JSON.stringify(TAG);
    const script = `console.log(${tag}); throw Object.assign(new Error(${tag}), { name: ${tag} })`;
    const { runId } = await workspace.submit(script, { labels: { [TAG]: TAG } });
    await client.getRun(runId, { waitMs: 60_000 });
    const syntaxRun = await workspace.run("let let = ;");
    const deniedRun = await workspace.run('Deno.readFileSync("../outside.txt")');
    await workspace.run("");
    await pollRows(page, "workspaces").toEqual([[`${path}failing`, ANY_TEXT, "0", "0", "4", "3", ANY_TEXT]]);
    await pollRows(page, "failures").toEqual([
      [DATE_TIME, expect.stringMatching(/^NotCapable .*outside\.txt/), path, deniedRun.runId, ANY_TEXT],
      [DATE_TIME, expect.stringMatching(/^SyntaxError \w+/), path, syntaxRun.runId, ANY_TEXT],
      [DATE_TIME, expect.stringContaining(TAG), path, runId, ANY_TEXT],
    ]);
    expect(await getFigures(page, "usage")).toEqual(["4", "3", ANY_TEXT]);

    await page.getByRole("link", { name: runId, exact: true }).click();
    await expect
      .poll(() => page.locator("#run pre").allTextContents())
      .toEqual([`${TAG}\n`, expect.stringContaining(TAG)]);
    expect(await page.textContent("#run-fields")).toContain(`${TAG}=${TAG}`);
    expect([await page.locator("main img, dialog img").count(), await page.title()]).toEqual([0, "Pedelec"]);
    await page.reload();
    await pollText(page, "#run-fields").toContain("exit 1");
    await page.getByRole("button", { name: "Close" }).click();
    await expect.poll(() => page.url()).not.toContain(runId);

    const pollAfterRun = (id) => expect.poll(() => workspace.run("").then(() => getFigures(page, id)));
    await pollAfterRun("rate").toEqual([expect.stringMatching(/^[1-9]/), "0"]);
    await pollAfterRun("latency").toEqual(Array(3).fill(expect.stringMatching(/^<?[\d.]+ m?s$/)));
    await pollAfterRun("workers").toEqual([expect.stringMatching(/^[1-9]/), ANY_TEXT, ANY_TEXT]);

    await page.setViewportSize({ width: 360, height: 640 });
    const countOverflowing = (elements) => elements.filter((each) => each.scrollWidth > each.clientWidth).length;
    await expect.poll(() => page.locator("html, .list, .scroll").evaluateAll(countOverflowing)).toBe(0);

    expect(errors).toEqual([]);
    expect(requests.filter((each) => !each.startsWith(`${server.url}/`) || each.includes(server.token))).toEqual([]);
  });

  test("behind a proxy with a path, lists a hung run beside busy Workspaces, and stops runs", async () => {
    const server = await startTenantServer({ maxConcurrentRunsPerWorkspace: 1 });
    let target = server.url;
    const proxy = await startProxy(() => target);
    const client = createClient(server);
    const workspace = await client.openWorkspace("a");
    const hungRun = workspace.run(HUNG_SCRIPT).catch((error) => error.code);
    await expect.poll(() => client.stats()).toMatchObject({ running: 1 });
    const { runId: queuedId } = await workspace.submit("");
    // Stubbed counters, since eight Workspaces cannot be kept busy through every poll without timing it.
    const { page, errors, requests } = await openTab();
    let completed = 0;
    await page.route("**/v1/stats*", async (route) => {
      const stats = await client.stats({ byWorkspace: true });
      completed += 100;
      for (let index = 0; index < 8; index++)
        stats.byWorkspace[`/busy/${index}`] = { submitted: completed, queued: 0, running: 0, completed, failed: 0 };
      await route.fulfill({ json: stats });
    });
    const baseUrl = `${proxy.origin}/tools/pedelec/`;
    await page.goto(`${baseUrl}#token=${server.token}`);
    await pollRows(page, "active").toEqual([
      ["running", AGE, workspace.path, expect.stringMatching(/^run_/), "Stop"],
      ["queued", AGE, workspace.path, queuedId, "Stop"],
    ]);

    await page.getByRole("link", { name: queuedId, exact: true }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Stop" }).click();
    await pollText(page, "#run-fields").toContain("DENO_EXECUTION_CANCELLED");
    await page.keyboard.press("Escape");
    await pollRows(page, "active").toHaveLength(1);
    await page.getByRole("button", { name: "Stop" }).click();
    expect(await hungRun).toBe("DENO_EXECUTION_CANCELLED");
    await pollRows(page, "active").toEqual([]);
    expect(errors).toEqual([]);
    expect([...requests, page.url()].filter((url) => !url.startsWith(baseUrl))).toEqual([]);
    const { servers } = await (await fetch(`${baseUrl}openapi.json`)).json();
    expect(new URL(servers[0].url, `${baseUrl}openapi.json`).href).toBe(baseUrl);

    target = (await startLoopbackServer((incoming) => incoming.socket.destroy())).origin;
    await pollStatus(page).toMatch("Unreachable");
  });

  test("marks a Workspace whose runs all exit 1, keeps the failures of others, and filters by Workspace", async () => {
    const suffix = `${"long-directory-name/".repeat(8)}data`;
    const root = createTempDirectory({ [`north/${suffix}/a`]: "", [`south/${suffix}/a`]: "" });
    const server = await startTestServer({}, { workspaceRoots: [root] });
    const client = createClient(server);
    const [north, south] = [
      await client.openWorkspace(`north/${suffix}`),
      await client.openWorkspace(`south/${suffix}`),
    ];
    for (const script of ["throw new RangeError('rare')", "", "", ""]) await north.run(script);
    await Promise.all(Array.from({ length: 55 }, () => south.run("Deno.exit(1)")));
    await north.run("Deno.exit(2)");
    const { page } = await openPage(server);
    await pollRows(page, "workspaces").toEqual([
      [`${south.path}failing`, "0", "0", "0", "55", "55", ANY_TEXT],
      [north.path, "0", "0", "0", "5", "2", ANY_TEXT],
    ]);
    expect(await page.textContent("#totals")).toContain("60 ended, 57 failed");
    const getFailurePaths = async () => (await getRows(page, "failures")).map((cells) => cells[2]);
    expect(await getFailurePaths()).toEqual([north.path, south.path, south.path, south.path, north.path]);
    const countClipped = (cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).length;
    expect(await page.locator("td.path").evaluateAll(countClipped)).toBe(0);

    await page.locator("#filter").selectOption(north.path);
    await expect.poll(getFailurePaths).toEqual([north.path, north.path]);
    expect(await getFigures(page, "usage")).toEqual(["5", "2", ANY_TEXT]);
    await page.getByRole("button", { name: "Clear filter" }).click();
    await page.locator("#workspaces a", { hasText: "south" }).click();
    await expect.poll(getFailurePaths).toEqual(Array(50).fill(south.path));
  });

  test("ranks a Workspace by its last seconds, not by the last snapshot alone", async () => {
    const server = await startTestServer();
    const { page } = await openTab();
    const stats = await server.service.stats({});
    const createCounts = (completed) => ({ submitted: completed, queued: 0, running: 0, completed, failed: 0 });
    // Stubbed snapshots, since a real burst cannot be placed between two polls without timing it.
    const snapshots = [0, 500, 500].map((burstCount, index) => ({
      ...stats,
      byWorkspace: { "/steady": createCounts(index), "/burst": createCounts(burstCount) },
      workers: { ...stats.workers, total: index },
    }));
    await page.route("**/v1/stats*", (route) => snapshots.length > 0 && route.fulfill({ json: snapshots.shift() }));
    await page.goto(`${server.url}/#token=${server.token}`);
    await expect.poll(async () => (await getFigures(page, "workers"))[0]).toBe("2");
    expect(await page.locator("#workspaces td.path").allTextContents()).toEqual(["/burst", "/steady"]);
  });

  test("moves the token out of the address and the history, and keeps it through a reload", async () => {
    const { url } = await startTestServer({}, { token: TOKEN });
    const { page } = await openPage({ url, token: encodeURIComponent(TOKEN) });
    const devtools = await page.context().newCDPSession(page);
    const { entries } = await devtools.send("Page.getNavigationHistory");
    expect(entries.map((entry) => entry.url)).toEqual(["about:blank", `${url}/`]);
    await page.reload();
    await pollStatus(page).toBe("Live");
    await page.getByText("Forget token").click();
    await page.reload();
    expect(await page.getByLabel("Token").isVisible()).toBe(true);
  });

  test("shows a scoped token only what it grants, and says why a token is refused", async () => {
    const server = await startTenantServer();
    const client = createClient(server);
    for (const name of ["a", "b"]) await (await client.openWorkspace(name)).run("Deno.exit(1)");
    const workspace = await client.openWorkspace("a");
    const { page } = await openTab();
    await page.goto(server.url);
    const signIn = async (token) => {
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
    };
    for (const wrongToken of ["wrong", "“quoted”"]) {
      await signIn(wrongToken);
      await pollText(page, "#refusal").toMatch(/^The service refused this token\./);
    }

    await workspace.submit(HUNG_SCRIPT);
    const token = await client.createToken({ workspace: "a", readOnly: true });
    await signIn(` ${token} `);
    await pollRows(page, "active").toEqual([["running", AGE, workspace.path, ANY_TEXT, ""]]);
    expect(await page.locator("td.path a").allTextContents()).toEqual(Array(3).fill(workspace.path));
    expect([await page.locator("#workers").isVisible(), await page.locator("#usage").isVisible()]).toEqual([
      false,
      true,
    ]);
    await expect.poll(() => workspace.run("").then(() => getFigures(page, "latency"))).not.toContain("–");
    await client.revokeToken(token);
    await pollText(page, "#refusal").toContain("The token was revoked.");
    expect(await page.textContent("body")).not.toContain(workspace.path);

    const session = await workspace.createSession();
    const { runId } = await session.run("Deno.exit(2)");
    await signIn(await client.createToken({ threadId: session.sessionId }));
    await pollRows(page, "failures").toEqual([[DATE_TIME, ANY_TEXT, workspace.path, runId, ANY_TEXT]]);
    expect(await page.locator("#usage").isVisible()).toBe(false);
    await session.delete();
    await pollText(page, "#refusal").toBe("This token's Thread no longer exists on the service.");
  });

  test("says when the service is unreachable, claims nothing without data, and reports a restart", async () => {
    const root = createTempDirectory();
    const port = String(await reservePort());
    const { url, stop } = await startServeCommand(root, "--port", port);
    const { page } = await openPage({ url, token: TOKEN });
    const { page: signInPage } = await openTab();
    await signInPage.goto(url);
    await stop();
    await pollStatus(page).toMatch("Unreachable");
    expect(await getFigures(page, "queue")).toEqual(["–", "–"]);
    expect(await page.textContent("#problem")).toContain("The data below is from");
    await signInPage.getByLabel("Token").fill(TOKEN);
    await signInPage.keyboard.press("Enter");
    await pollStatus(signInPage).toMatch("Unreachable");
    expect(await signInPage.locator("main").isVisible()).toBe(false);

    await startServeCommand(root, "--port", port);
    for (const eachPage of [page, signInPage]) await pollStatus(eachPage).toBe("Live");
    expect(await getFigures(page, "queue")).toEqual(["0", "0"]);
    expect(await page.textContent("#restart")).toMatch(/^The service restarted at .*, which reset the totals/);
    expect(await signInPage.textContent("#restart")).toBe("");
  });

  test("follows the system's light or dark, and loads under a strict policy", async () => {
    const { url } = await startTestServer();
    const { page } = await openTab();
    const response = await page.goto(url);
    expect(response.headers()["content-security-policy"]).toMatch(/^default-src 'none'(?!.*unsafe)/);
    const getRedChannel = async (colorScheme) => {
      await page.emulateMedia({ colorScheme });
      return Number(await page.evaluate(() => /\d+/.exec(getComputedStyle(document.body).backgroundColor)[0]));
    };
    expect(await getRedChannel("light")).toBeGreaterThan(200);
    expect(await getRedChannel("dark")).toBeLessThan(50);
  });

  describeWith("redis-server", "against a cluster", () => {
    test("shows and stops the runs of another client", async () => {
      const [{ url: redis }, home] = [await startTestRedis(), createTempDirectory()];
      await startTestNode(redis, { home });
      const server = await startTenantServer({ redis, home });
      const workspace = await createTestClient({ redis, home }).openWorkspace(join(server.root, "a"));
      const { runId } = await workspace.run("throw new RangeError('too far')");
      const hungRun = workspace.run(HUNG_SCRIPT).catch((error) => error.code);
      const { page, errors } = await openPage(server);
      await pollRows(page, "failures").toEqual([[DATE_TIME, "RangeError too far", workspace.path, runId, ANY_TEXT]]);
      await pollRows(page, "active").toEqual([["running", AGE, workspace.path, ANY_TEXT, "Stop"]]);
      await page.getByRole("button", { name: "Stop" }).click();
      expect(await hungRun).toBe("DENO_EXECUTION_CANCELLED");
      await expect.poll(() => getFigures(page, "usage")).toEqual(["2", "2", ANY_TEXT]);
      expect(await page.textContent("#totals")).toContain("nodes: 1");
      expect(errors).toEqual([]);
    });
  });
});
