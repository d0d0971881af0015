// One plot for each column, all on one axis of time.
import uPlot from "uplot";

const gapped = (values) => Array.from(values, (x) => (Number.isFinite(x) ? x : null));
const shown = (_, x) => (x === null ? "–" : String(Number(x.toPrecision(7))));

function options(width, dates, setScale) {
  const line = (label, style) => ({ label, value: shown, points: { show: false }, ...style });
  const edge = { stroke: "#0b62c466", width: 0 };
  // Labels have as many digits as tell them apart, and the axis is as wide as they are.
  const values = (_, ticks) => ticks.map((x) => String(Number(x.toPrecision(12))));
  const size = (_, labels) => 24 + 7 * Math.max(3, ...(labels ?? []).map((x) => x.length));
  return {
    width,
    height: 210,
    scales: { x: { time: dates } },
    tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
    cursor: { sync: { key: "time", setSeries: false } },
    series: [
      { label: "time", ...(dates ? {} : { value: shown }) },
      line("readings", { stroke: "#8c959f", points: { size: 4, fill: "#8c959f" }, spanGaps: true }),
      line("estimate", { stroke: "#0b62c4", width: 2 }),
      line("lower", edge),
      line("upper", edge),
    ],
    bands: [{ series: [4, 3], fill: "#0b62c433" }],
    axes: [dates ? { space: 70 } : { values, space: 70 }, { values, size }],
    hooks: { setScale: [setScale] },
  };
}

export class Plots {
  #all = [];
  #drawing;

  constructor(holder) {
    this.holder = holder;
    new ResizeObserver(() => {
      const width = holder.clientWidth;
      for (const plot of this.#all) {
        if (width && width !== plot.width) plot.setSize({ width, height: plot.height });
      }
    }).observe(holder);
  }

  /** Keeps the zoom while the times are the same. It lets the page breathe between plots. */
  async show({ times, series, dates }) {
    const [old] = this.#all;
    const same = old && old.data[0][0] === times[0] && old.data[0].at(-1) === times.at(-1);
    const range = same && { min: old.scales.x.min, max: old.scales.x.max };
    const drawing = (this.#drawing = {});
    for (const plot of this.#all.splice(0)) plot.destroy();
    this.holder.replaceChildren();
    for (const { name, readings, value, lower, upper } of series) {
      this.holder.append(Object.assign(document.createElement("h3"), { textContent: name }));
      const data = [times, ...[readings, value, lower, upper].map(gapped)];
      const note = ({ root, scales: { x } }) => (root.dataset.range = `${x.min} ${x.max}`);
      const plot = new uPlot(options(this.holder.clientWidth, dates, note), data, this.holder);
      if (range) plot.setScale("x", range);
      this.#all.push(plot);
      await new Promise((resume) => setTimeout(resume));
      if (drawing !== this.#drawing) return;
    }
  }

  /** Multiplies the span in view by `scale`, and moves it by `shift` spans. */
  zoom(scale, shift) {
    const [{ data, scales }] = this.#all;
    const [first, last, { min, max }] = [data[0][0], data[0].at(-1), scales.x];
    const least = (last - first) / data[0].length;
    const span = Math.min(Math.max((max - min) * scale, least), last - first);
    const start = Math.min(Math.max((min + max - span) / 2 + shift * span, first), last - span);
    for (const plot of this.#all) plot.setScale("x", { min: start, max: start + span });
  }
}
