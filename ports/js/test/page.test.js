// Uses the built page in headless Chromium. SCREENSHOTS names a folder for pictures of it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { createFilter } from "filterfm";
import { makeRepeatable, openBrowser, stopAtPanels } from "../scripts/browser.js";

const { browser, address, close } = await openBrowser();
after(close);

const DESKTOP = { viewport: { width: 1200, height: 800 } };
const PHONE = { viewport: { width: 375, height: 700 }, isMobile: true, hasTouch: true };

/** Opens the page, and demands afterwards that it met no fault and only fetched its own files. */
async function visit(device, use) {
  const page = await browser.newPage(device);
  const faults = [];
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.type() === "error" && faults.push(line.text()));
  page.on("request", (request) => {
    const own = request.url().startsWith(address) && request.method() === "GET";
    if (!own && !request.url().startsWith("data:")) faults.push(request.url());
  });
  await makeRepeatable(page);
  await page.goto(address);
  await finished(page, "pendulum.csv");
  await use(page);
  assert.deepEqual(faults, []);
  await page.close();
}

const finished = (page, name) => page.locator("#status", { hasText: `${name}: Read` }).waitFor();
const upload = (page, name, text) =>
  page.setInputFiles("#upload", { name, mimeType: "text/csv", buffer: Buffer.from(text) });
const ranges = (page) => page.$$eval(".uplot", (plots) => plots.map((x) => x.dataset.range));

async function downloaded(page) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.click("#download")]);
  return readFileSync(await file.path(), "utf8")
    .trim()
    .split("\r\n");
}

async function figures(page, name) {
  const text = await page.textContent(`[data-name=${name}] p`);
  const [jitter, lag] = text.split("·").map((part) => Number(part.trim().split(" ")[1]));
  return { jitter, lag };
}

for (const [name, device] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
  test(`on a ${name}, it fits, zooms and follows a pointer`, () =>
    visit(device, async (page) => {
      await page.click("text=Zoom in");
      assert.deepEqual(await ranges(page), ["3.745 11.235", "3.745 11.235"]);
      await page.click("#zoom >> text=All");
      assert.deepEqual(await ranges(page), ["0 14.98", "0 14.98"]);

      await stopAtPanels(page);
      const { x, y, width, height } = await page.locator("figure canvas").first().boundingBox();
      const session = await page.context().newCDPSession(page);
      const touch = (type, at) =>
        session.send("Input.dispatchTouchEvent", { type, touchPoints: [at] });
      const place = (n) => ({
        x: x + width * (0.5 + 0.4 * Math.sin(n / 12)),
        y: y + height * (0.5 + 0.35 * Math.sin(n / 6)),
      });
      const move = (at) => (device.hasTouch ? touch("touchMove", at) : page.mouse.move(at.x, at.y));
      let steps = 0;
      async function strokeAndRest(steadiness) {
        await page.$eval(
          "#knobs [name=steadiness]",
          (slider, value) => {
            Object.assign(slider, { value }).dispatchEvent(new Event("input", { bubbles: true }));
          },
          steadiness,
        );
        for (let n = 0; n < 20; n++) (await move(place(++steps)), await page.clock.runFor(16));
        await page.clock.runFor(1500);
        return Promise.all(["raw", "euro", "ours"].map((x) => figures(page, x)));
      }
      await (device.hasTouch ? touch("touchStart", place(0)) : move(place(0)));
      await page.clock.runFor(1000);
      const [raw, euro, lively] = await strokeAndRest(0);
      const [, , steady] = await strokeAndRest(1);
      const all = JSON.stringify({ raw, euro, lively, steady });
      assert.ok(euro.jitter < raw.jitter && euro.lag > raw.lag, all);
      assert.ok(lively.jitter < raw.jitter && steady.jitter < lively.jitter / 2, all);
      assert.ok(steady.lag > lively.lag, all);

      const spare = await page.evaluate(() => document.documentElement.scrollWidth);
      assert.equal(spare, device.viewport.width);
      const folder = process.env.SCREENSHOTS;
      if (folder) await page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
    }));
}

test("a dropped file is filtered as the package filters it, and its text stays text", () =>
  visit(DESKTOP, async (page) => {
    const name = "<b id=made>T</b>";
    const rows = Array.from({ length: 300 }, (_, n) => [n + (n >> 4), ((n * 7919) % 101) / 4]);
    const text = `time;${name}\n${rows.map((row) => row.join(";").replace(".", ",")).join("\n")}`;
    await page.selectOption("[name=model]", "micro");
    await page.evaluate((text) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([text], "<i id=made>.csv"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }, text);
    await finished(page, "<i id=made>.csv");
    assert.equal(await page.textContent("#plots h3"), name);
    assert.equal(await page.locator("#made").count(), 0);

    const [header, ...lines] = await downloaded(page);
    assert.equal(header, `time;${name};${name}_value;${name}_lower;${name}_upper`);
    assert.equal(lines.length, rows.length);
    const filter = await createFilter({ channels: 1, model: "micro" });
    rows.forEach(([time, reading], n) => {
      const { value, lower, upper } = filter.step(reading, time - rows[n - 1]?.[0]);
      const found = lines[n].replaceAll(",", ".").split(";").slice(2);
      [value, lower, upper].forEach(([x], k) => assert.ok(Math.abs(found[k] - x) < 1e-8));
    });

    const { x, y, width } = await page.locator(".u-over").boundingBox();
    await page.mouse.move(x + width / 4, y + 20);
    await page.mouse.down();
    await page.mouse.move(x + width / 2, y + 20, { steps: 3 });
    await page.mouse.up();
    const [first, last] = (await ranges(page))[0].split(" ");
    assert.ok(Math.abs(first - 317 / 4) < 2 && Math.abs(last - 317 / 2) < 2);

    await upload(page, "old.csv", Buffer.from("t;°C\n1;2\n2;3", "latin1"));
    await page.locator("#error", { hasText: "old.csv: This is not UTF-8" }).waitFor();
    assert.ok(await page.isHidden("#result"));
    await page.fill("#pasted", "t\tx\n1\t5\n3\t6\n2\t7");
    await page.locator("#error", { hasText: "earlier than the one before" }).waitFor();
    await page.selectOption("[name=time]", "row number");
    await finished(page, "pasted.csv");
  }));

test("100,000 rows leave the page free", (t) =>
  visit(DESKTOP, async (page) => {
    const row = (n) => `${n / 100},${(Math.sin(n / 3000) + Math.random()).toFixed(3)}`;
    const text = `t,x\n${Array.from({ length: 100_000 }, (_, n) => row(n)).join("\n")}`;
    await page.setViewportSize({ width: 1200, height: 300 }); // The panels then rest.
    // The thread's own processor time, which other programs do not stretch.
    const session = await page.context().newCDPSession(page);
    await session.send("Performance.enable", { timeDomain: "threadTicks" });
    const busy = async () =>
      (await session.send("Performance.getMetrics")).metrics.find((x) => x.name === "TaskDuration")
        .value;
    const before = await busy();
    await page.$eval(
      "#pasted",
      (box, text) => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text", text);
        box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
      },
      text,
    );
    await finished(page, "pasted.csv");
    const seconds = (await busy()) - before;
    t.diagnostic(`The page's thread worked for ${seconds.toFixed(2)} s in all.`);
    assert.ok(seconds < 1.5);
    assert.equal((await downloaded(page)).length, 100_001);
  }));
