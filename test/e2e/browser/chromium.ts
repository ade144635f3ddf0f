import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { describeWith } from "../../support/programs.ts";

export interface Tab {
  page: Page;
  /** Uncaught exceptions and what the console reported as errors, which includes every breach of a page's policy. */
  errors: string[];
  /** The address of every request. */
  requests: string[];
}

/** Declares tests that share one Chromium. Each tab that they open has storage of its own, and closes with its test. */
export function describeInChromium(title: string, declare: (openTab: () => Promise<Tab>) => void): void {
  describeWith("chromium", title, (executablePath) => {
    let browser: Browser;
    beforeAll(async () => {
      browser = await chromium.launch({ executablePath });
    });
    afterAll(() => browser?.close());
    declare(async () => {
      const tab: Tab = { page: await browser.newPage(), errors: [], requests: [] };
      onTestFinished(() => tab.page.close());
      tab.page.on("pageerror", (error) => tab.errors.push(error.message));
      tab.page.on("console", (message) => message.type() === "error" && tab.errors.push(message.text()));
      tab.page.on("request", (request) => tab.requests.push(request.url()));
      return tab;
    });
  });
}
