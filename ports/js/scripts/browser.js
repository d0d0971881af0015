// Serves the built page, and opens headless Chromium. CHROMIUM names another program for that.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { context } from "esbuild";
import { chromium } from "playwright-core";

/** After this, the page's noise is always the same, and its clock can be stopped. */
export async function makeRepeatable(page) {
  await page.clock.install();
  await page.addInitScript(() => {
    let seed = 20_240_501;
    Math.random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
  });
}

/** Shows the panels. Frames then come only from `page.clock.runFor`, however busy the machine. */
export async function stopAtPanels(page) {
  await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 60_000);
  await page.$eval("#panels", (panels) => {
    panels.scrollIntoView();
    return new Promise((seen) => new IntersectionObserver(() => seen()).observe(panels));
  });
}

export async function openBrowser() {
  const program = execFileSync("which", [process.env.CHROMIUM ?? "chromium"])
    .toString()
    .trim();
  const browser = await chromium.launch({
    executablePath: program,
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const server = await context({});
  const servedir = fileURLToPath(new URL("../site", import.meta.url));
  const { port } = await server.serve({ servedir, host: "127.0.0.1", port: 0 });
  const close = () => Promise.all([browser.close(), server.dispose()]);
  return { browser, address: `http://127.0.0.1:${port}/`, close };
}
