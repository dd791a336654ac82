// Uses the app at the given URL as a reader would.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { chromium } from "playwright-core";

const site = process.argv[2];
const executablePath = execSync("command -v chromium").toString().trim();
// Chromium looks up its maker's hosts even without background networking.
const onlyLoopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args: ["--disable-quic", ...onlyLoopback] });
const page = await browser.newPage();
const ranges = [];
page.on("response", (response) => {
    if (response.url().endsWith("film.mp4") && response.status() === 206) {
        ranges.push(response.headers()["content-range"]);
    }
});

await page.goto(`${site}/orders/42`);
await page.getByText("Order 42").waitFor();
console.log("ok: a deep link");

await page.reload();
await page.getByText("Order 42").waitFor();
const loads = await page.evaluate(() =>
    performance.getEntries().map(({ name, transferSize }) => ({ name, transferSize })),
);
const assets = loads.filter(({ name }) => name.includes("/assets/"));
assert(assets.length >= 2 && assets.every(({ transferSize }) => transferSize === 0), JSON.stringify(assets));
assert(loads.find(({ name }) => name.endsWith("/orders/42")).transferSize > 0);
assert.equal(await page.evaluate(async () => (await fetch("/assets/gone.js")).status), 404);
console.log("ok: a reload asks for the page again, and for no hashed asset");

await page.waitForFunction(() => document.querySelector("video").readyState >= 1);
await page.$eval("video", (video) => {
    video.currentTime = 40;
    return video.play();
});
await page.waitForFunction(() => document.querySelector("video").currentTime > 40.2);
assert(ranges.some((range) => !range.startsWith("bytes 0-")), ranges.join());
console.log("ok: seeking in a video");

await page.evaluate(() => new FontFace("test", "url(/font.ttf)").load().then(() => {}));
// A type that the browser does not know starts a download, and the navigation fails.
for (const name of readdirSync(new URL("public", import.meta.url)).filter((it) => /^(clip|tone|picture)/.test(it))) {
    await page.goto(`${site}/${name}`);
    await page.waitForFunction(
        () =>
            document.querySelector("svg") ||
            document.querySelector("img")?.naturalWidth > 0 ||
            document.querySelector("video")?.duration > 0,
    );
    console.log(`ok: ${name} is shown`);
}
await browser.close();
