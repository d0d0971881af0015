// The part of the page that filters a file. Users' text goes in as text nodes, never as HTML.
import { EXAMPLES } from "./examples.js";
import { Plots } from "./plots.js";

const FIRST_COLUMNS = 4;
const MOST_COLUMNS = 16;
const TIME_NAME = /time|date|stamp|^t\b|^sec/i;

const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const form = $("choices");
const worker = new Worker("worker.js", { type: "module" });
const plots = new Plots($("plots"));
let request = { id: 0 };
let source = { name: "", notes: [] };

function tell(status, error = "") {
  $("status").textContent = status;
  $("error").textContent = error;
  $("error").hidden = !error;
}

function setBusy(busy) {
  $("result").ariaBusy = $("download").disabled = busy;
}

/** A result that no longer matches the choices is taken away. */
function fail(error) {
  request = { id: request.id + 1 };
  $("result").hidden = true;
  tell("", `${source.name}: ${error}`);
}

/** Only the latest request is answered. */
function ask(task, details, then) {
  request = { id: request.id + 1, then };
  setBusy(true);
  worker.postMessage({ id: request.id, task, ...details });
}

function hear({ data: { id, progress, error, answer } }) {
  if (id !== request.id) return;
  if (progress !== undefined) tell(`Filtering: ${Math.round(100 * progress)}%.`);
  else if (error) fail(error);
  else request.then(answer);
}

function filter() {
  const { time, model, steadiness, outliers } = form.elements;
  const boxes = [...form.querySelectorAll("#columns input")];
  for (const box of boxes) box.disabled = box.value === time.value;
  const chosen = boxes.filter((x) => x.checked && !x.disabled).map((x) => Number(x.value));
  if (!chosen.length || chosen.length > MOST_COLUMNS) {
    return fail(`Choose from 1 to ${MOST_COLUMNS} columns to filter.`);
  }
  const options = {
    model: model.value,
    steadiness: steadiness.valueAsNumber,
    expectOutliers: outliers.checked,
  };
  tell("Filtering.");
  ask("filter", { time: time.value ? Number(time.value) : null, chosen, options }, async (made) => {
    const { id } = request;
    $("result").hidden = false;
    await plots.show(made);
    if (id !== request.id) return;
    tell(`${source.name}: ${source.notes.join(" ")}`);
    setBusy(false);
  });
}

function offer({ columns, notes }) {
  const usable = columns.map((x, index) => ({ ...x, index })).filter((x) => x.usable);
  const numbers = usable.filter((x) => !x.dates);
  const isTime = (x) => TIME_NAME.test(x.name) || (x.index === 0 && x.rises);
  const time = usable.find((x) => x.dates) ?? (numbers.length > 1 && numbers.find(isTime));
  const ticked = numbers.filter((x) => x !== time).slice(0, FIRST_COLUMNS);
  form.elements.time.replaceChildren(
    new Option("row number", ""),
    ...usable.map((x) => new Option(x.name, x.index, false, x === time)),
  );
  const boxes = numbers.map((x) => {
    const label = make("label");
    const box = make("input", { type: "checkbox", value: x.index, checked: ticked.includes(x) });
    label.append(box, x.name);
    return label;
  });
  $("columns").replaceChildren(...boxes);
  form.hidden = false;
  source.notes = notes;
  filter();
}

function open(file) {
  source = { name: file.name };
  form.hidden = $("result").hidden = true;
  tell(`Reading ${file.name}.`);
  ask("read", { file }, offer);
}

function download() {
  ask("write", {}, (blob) => {
    const name = `${source.name.replace(/\.\w+$/, "")}_filtered.csv`;
    const link = make("a", { href: URL.createObjectURL(blob), download: name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    setBusy(false);
  });
}

export function startFile() {
  const openText = (name, text) => open(new File([text], name));
  worker.onmessage = hear;
  worker.onerror = () => fail("The filter could not start in this browser.");
  form.onchange = filter;
  $("download").onclick = download;
  $("upload").onchange = ({ target }) => {
    if (target.files.length) open(target.files[0]);
    target.value = ""; // So that the same file can be chosen again.
  };
  $("pasted").oninput = ({ target }) => openText("pasted.csv", target.value);
  // A text box would freeze on many rows, so those never go into it.
  $("pasted").onpaste = (event) => {
    const text = event.clipboardData.getData("text");
    if (text.length < 20_000) return;
    event.preventDefault();
    event.target.value = "";
    openText("pasted.csv", text);
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    open(event.dataTransfer.files[0]);
  };
  $("zoom").onclick = ({ target: { dataset } }) =>
    plots.zoom(Number(dataset.scale ?? 1), Number(dataset.shift ?? 0));
  for (const [name, text] of Object.entries(EXAMPLES)) {
    const onclick = () => openText(`${name}.csv`, text());
    $("examples").append(make("button", { textContent: name, onclick }));
  }
  $("examples").querySelector("button").click();
}
