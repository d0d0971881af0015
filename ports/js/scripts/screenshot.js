// Remakes docs/page.png.
import { fileURLToPath } from "node:url";
import { makeRepeatable, openBrowser, stopAtPanels } from "./browser.js";

const { browser, address, close } = await openBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 1000, height: 600 } });
  await makeRepeatable(page);
  await page.goto(address);
  await page.click("#examples >> text=scale");
  await page.locator("#status", { hasText: "scale.csv: Read" }).waitFor();
  await stopAtPanels(page);
  await page.clock.runFor(11_700);
  const path = fileURLToPath(new URL("../../../docs/page.png", import.meta.url));
  await page.screenshot({ path, fullPage: true });
} finally {
  await close();
}
