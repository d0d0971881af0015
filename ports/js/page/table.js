// Reads a CSV's text into columns of numbers and dates, and writes it back with more columns.
import Papa from "papaparse";

const NUMBER = /^[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?$/i;
const MISSING = /^(|nan|na|n\/a|null|none|-|[+-]?inf(inity)?)$/i;
const DATE = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)([.,]\d+)? ?(Z|[+-]\d\d:?\d\d)?)?$/;
const LIKE_THOUSANDS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const GROUPED = /^[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?$/;
// What a spreadsheet would run. A signed number is harmless.
const FORMULA = /^(?![+-][\d.,]+(e[+-]?\d+)?\s*$)[=+\-@\t\r]/i;
const DELIMITERS = { "\t": "tabs", ";": "semicolons", ",": "commas" };

const quoted = (cell) => `"${cell.length > 40 ? `${cell.slice(0, 40)}…` : cell}"`;
const isText = (cell) => ![NUMBER, MISSING, DATE].some((kind) => kind.test(cell.trim()));
const parse = (text, options) => Papa.parse(text, { skipEmptyLines: true, ...options });

/** The comma comes last, since it may be the decimal mark. A lone column has no delimiter. */
function delimiterOf(text) {
  const tried = Object.keys(DELIMITERS).map((delimiter) => {
    const widths = parse(text, { delimiter, preview: 20 }).data.map((row) => row.length);
    const even = 2 * widths.filter((n) => n === widths[0]).length > widths.length;
    return { delimiter, splits: widths[0] > 1, even };
  });
  return (tried.find((x) => x.splits && x.even) ?? tried.find((x) => x.splits))?.delimiter;
}

function hasHeader([first, second = first]) {
  const heads = (cell, n) => isText(cell) && !isText(second[n] ?? "");
  return !first[0].trim() || first.every(isText) || first.some(heads);
}

/** A date with no zone is taken as UTC, and shown as it was written. */
function seconds(cell) {
  const [, day, clock = "00:00", fraction = "", zone = "Z"] = DATE.exec(cell) ?? [];
  const whole = Date.parse(`${day}T${clock}${zone.replace(/(\d\d)(\d\d)/, "$1:$2")}`);
  return day ? whole / 1000 + Number(fraction.replace(",", ".")) : NaN;
}

/** Why these cells' marks cannot be told from thousands separators, if they cannot. */
function doubtAbout(cells, numbers, delimiter) {
  const grouped = cells.find((cell) => GROUPED.test(cell) && !NUMBER.test(cell));
  if (grouped) return `has a thousands separator in ${quoted(grouped)}`;
  const [commas, points] = [",", "."].map((mark) => numbers.filter((x) => x.includes(mark)));
  if (commas.length && points.length) {
    return `mixes decimal marks, as in ${quoted(commas[0])} and ${quoted(points[0])}`;
  }
  const foreign = delimiter === ";" ? points : commas;
  const suspect = foreign.length && (delimiter === "," || foreign.length < numbers.length);
  if (suspect && foreign.every((cell) => LIKE_THOUSANDS.test(cell))) {
    return `may have a thousands separator in ${quoted(foreign[0])}`;
  }
}

/** A column has `values` if it holds numbers or dates, and a `doubt` if they are ambiguous. */
function readColumn(name, cells, delimiter) {
  const filled = cells.filter((cell) => !MISSING.test(cell));
  if (filled.length && 2 * filled.filter((cell) => DATE.test(cell)).length > filled.length) {
    return { name, dates: true, values: Float64Array.from(cells, seconds) };
  }
  const numbers = filled.filter((cell) => NUMBER.test(cell));
  const doubt = doubtAbout(filled, numbers, delimiter);
  if (doubt || 2 * numbers.length <= filled.length) return { name, doubt };
  const number = (cell) => (NUMBER.test(cell) ? Number(cell.replace(",", ".")) : NaN);
  const commas = numbers.some((cell) => cell.includes(","));
  const unread = filled.length - numbers.length;
  return { name, commas, unread, values: Float64Array.from(cells, number) };
}

function readRows(text, delimiter) {
  // In a lone column, an empty line is a missing reading.
  const { data, errors } = delimiter
    ? parse(text, { delimiter })
    : parse(text.trim(), { delimiter: "\t", skipEmptyLines: false });
  if (errors.length) throw new Error(`A quote near line ${errors[0].row + 1} is out of place.`);
  const width = data[0].length;
  const isWide = (row, n) =>
    row.slice(width).some((cell) => cell.trim()) ||
    (!delimiter && n > 0 && isText(row[0]) && !GROUPED.test(row[0]) && /[,;]/.test(row[0]));
  const wide = data.findIndex(isWide);
  if (wide >= 0) {
    throw new Error(
      `The line ${quoted(data[wide].join(delimiter ?? "\t"))} has more cells than the first. ` +
        "The first line must name every column, with nothing above it.",
    );
  }
  return data.map((row) => Array.from(data[0], (_, n) => row[n] ?? ""));
}

export function readTable(text) {
  if (!text.trim()) throw new Error("The file is empty.");
  const delimiter = delimiterOf(text);
  const rows = readRows(text, delimiter);
  const header = hasHeader(rows) ? rows.shift() : [];
  if (rows.length < 2) throw new Error("The file needs at least two rows of readings.");
  const columns = rows[0].map((_, n) => {
    const cells = rows.map((row) => row[n].trim());
    return readColumn(header[n]?.trim() || `column ${n + 1}`, cells, delimiter);
  });
  const doubts = columns.filter((x) => x.doubt).map((x) => `${quoted(x.name)} ${x.doubt}.`);
  if (!columns.some((x) => x.values && !x.dates)) {
    throw new Error(["No column can be read as numbers.", ...doubts].join(" "));
  }
  const commas = columns.some((x) => x.commas);
  const marks = [DELIMITERS[delimiter], commas ? "decimal commas" : "decimal points"];
  const notes = [
    `Read ${rows.length.toLocaleString("en")} rows, with ${marks.filter(Boolean).join(" and ")}.`,
    ...doubts.map((doubt) => `Left out: ${doubt}`),
    ...columns
      .filter((x) => x.unread)
      .map((x) => `Text in ${quoted(x.name)} counts as no reading, in ${x.unread} of the rows.`),
  ];
  return { rows, columns, notes, commas, delimiter: delimiter ?? (commas ? ";" : ",") };
}

/** The rows' numbers from the oldest on, and their times. With no column, they are counted. */
export function timeline({ rows, columns }, index) {
  const order = Array.from(rows.keys());
  if (index === null) return { order, times: Float64Array.from(order, (n) => n + 1) };
  const { name, values } = columns[index];
  const refuse = (n, fault) => {
    const place = `In row ${n + 1}, the time ${quoted(rows[n][index])} of ${quoted(name)}`;
    throw new Error(`${place} ${fault}. Choose another time, or the row number.`);
  };
  const unknown = values.findIndex((time) => !Number.isFinite(time));
  if (unknown >= 0) refuse(unknown, "is not a number or a date like 2024-05-31 14:00:00");
  const newestFirst = values.every((time, n) => !n || time <= values[n - 1]);
  if (newestFirst && values[0] === values.at(-1)) refuse(0, "never changes");
  const back = values.findIndex((time, n) => time < values[n - 1]);
  if (back >= 0 && !newestFirst) refuse(back, "is earlier than the one before");
  if (newestFirst) order.reverse();
  return { order, times: Float64Array.from(order, (n) => values[n]) };
}

/** The table as it came, with each of `added`, a name and its numbers, as a further column. */
export function writeTable({ rows, columns, commas, delimiter }, added) {
  const cell = (x) => (Number.isFinite(x) ? String(Number(x.toPrecision(12))) : "");
  const marked = (x) => (commas ? cell(x).replace(".", ",") : cell(x));
  const names = [...columns, ...added].map((x) => x.name);
  const data = rows.map((row, n) => [...row, ...added.map((x) => marked(x.values[n]))]);
  // The first character tells Excel that the text is UTF-8.
  return `\uFEFF${Papa.unparse([names, ...data], { delimiter, escapeFormulae: FORMULA })}\r\n`;
}
