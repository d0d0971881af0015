// Bundles the page into site/, which any static host can serve. With --serve, it serves it here.
import { context } from "esbuild";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("../", import.meta.url)));
rmSync("site", { recursive: true, force: true });
mkdirSync("site");

const read = (path) => readFileSync(`node_modules/${path}`, "utf8");
const licences = [
  `FilterFM\n\n${readFileSync("LICENSE", "utf8")}`,
  `uPlot\n\n${read("uplot/LICENSE")}`,
  `Papa Parse\n\n${read("papaparse/LICENSE")}`,
  `1€ filter\n\n${read("1eurofilter/dist/OneEuroFilter.js").match(/\/\*[^]*?\*\//)[0]}`,
];
writeFileSync("site/licences.txt", `\uFEFF${licences.join("\n\n")}`);

const bundler = await context({
  entryPoints: ["index.html", "style.css", "main.js", "worker.js"].map((name) => `page/${name}`),
  loader: { ".html": "copy" },
  outdir: "site",
  format: "esm",
  bundle: true,
  splitting: true,
  minify: true,
});
await bundler.rebuild();
if (process.argv.includes("--serve")) {
  const { port } = await bundler.serve({ servedir: "site", host: "127.0.0.1" });
  console.log(`The page is at http://127.0.0.1:${port}/. Ctrl-C stops it.`);
} else {
  await bundler.dispose();
}
