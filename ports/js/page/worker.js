// Reads, filters and writes tables, away from the page's thread. A request ends any before it.
import { createFilter } from "filterfm";
import { readTable, timeline, writeTable } from "./table.js";

const MOST_MEGABYTES = 50;
const FIELDS = ["value", "lower", "upper"];
const SLICE_MS = 100;
let table, result, latest;

async function textOf(file) {
  if (file.size > MOST_MEGABYTES * 1e6) {
    throw new Error(`The page takes up to ${MOST_MEGABYTES} MB. The filterfm command takes more.`);
  }
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error('This is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".');
  }
}

async function read({ id, file }) {
  const text = await textOf(file);
  if (id !== latest) return;
  table = readTable(text);
  const columns = table.columns.map(({ name, dates, values }) => {
    const rises = values?.every((x, n) => !n || x > values[n - 1]);
    return { name, dates, rises, usable: Boolean(values) };
  });
  return { columns, notes: table.notes };
}

async function filter({ id, time, chosen, options }) {
  const { order, times } = timeline(table, time);
  const columns = chosen.map((n) => table.columns[n]);
  const series = columns.map(({ name, values }) => ({
    name,
    readings: Float64Array.from(order, (row) => values[row]),
    ...Object.fromEntries(FIELDS.map((field) => [field, new Float64Array(order.length)])),
  }));
  const stream = await createFilter({ channels: series.length, ...options });
  for (let t = 0, rested = performance.now(); t < order.length && id === latest; t++) {
    const row = series.map((x) => x.readings[t]);
    const now = stream.step(row, time === null ? undefined : times[t] - times[t - 1]);
    series.forEach((x, n) => FIELDS.forEach((field) => (x[field][t] = now[field][n])));
    if (performance.now() - rested > SLICE_MS) {
      postMessage({ id, progress: t / order.length });
      await new Promise((resume) => setTimeout(resume));
      rested = performance.now();
    }
  }
  stream.dispose();
  if (id !== latest) return;
  result = { order, series };
  return { times, series, dates: Boolean(table.columns[time]?.dates) };
}

function write() {
  const added = result.series.flatMap((x) =>
    FIELDS.map((field) => {
      const values = new Float64Array(result.order.length);
      result.order.forEach((row, t) => (values[row] = x[field][t]));
      return { name: `${x.name}_${field}`, values };
    }),
  );
  return new Blob([writeTable(table, added)], { type: "text/csv" });
}

onmessage = async ({ data }) => {
  latest = data.id;
  try {
    postMessage({ id: data.id, answer: await { read, filter, write }[data.task](data) });
  } catch (error) {
    postMessage({ id: data.id, error: error.message });
  }
};
