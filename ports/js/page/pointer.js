// The part of the page that follows a pointer: raw, through the 1€ filter, and through FilterFM.
import { OneEuroFilter } from "1eurofilter";
import { createFilter } from "filterfm";
import { normal } from "./examples.js";
import { Meter } from "./meter.js";

const TRAIL_FRAMES = 120;
const LONGEST_FRAME = 0.1; // In seconds. Time stands still while the panels are out of sight.
const COLOURS = { raw: "#6e7781", euro: "#c2570c", ours: "#0b62c4" };

/** Until someone moves a pointer, a figure of eight is drawn in strokes, with rests between. */
function rehearsed(time, { clientWidth, clientHeight }) {
  const stroke = Math.min(time % 2.5, 1.5) / 1.5;
  const angle = 2.2 * (Math.floor(time / 2.5) + stroke * stroke * (3 - 2 * stroke));
  return [
    clientWidth * (0.5 + 0.4 * Math.sin(angle)),
    clientHeight * (0.5 + 0.35 * Math.sin(2 * angle)),
  ];
}

class Panel {
  trail = [];
  meter = new Meter();

  constructor(figure) {
    this.name = figure.dataset.name;
    this.canvas = figure.appendChild(document.createElement("canvas"));
    this.text = figure.appendChild(document.createElement("p"));
  }

  show(truth, estimate, dt) {
    this.meter.add(truth, estimate, dt);
    this.trail = [...this.trail.slice(1 - TRAIL_FRAMES), estimate];
    const { canvas } = this;
    const pixels = (length) => Math.round(length * devicePixelRatio);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(pixels);
    if (width !== canvas.width || height !== canvas.height)
      Object.assign(canvas, { width, height });
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
    pen.beginPath();
    pen.strokeStyle = pen.fillStyle = COLOURS[this.name];
    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    for (const point of this.trail) pen.lineTo(...point);
    pen.stroke();
    pen.beginPath();
    pen.arc(...estimate, 4, 0, 2 * Math.PI);
    pen.fill();
    pen.beginPath();
    pen.strokeStyle = "black";
    pen.arc(...truth, 9, 0, 2 * Math.PI);
    pen.stroke();
  }

  report() {
    const { jitter, lag, error } = this.meter.figures;
    const shown = (x, digits) => (Number.isFinite(x) ? Number(x.toFixed(digits)) : "–");
    this.text.textContent = [
      `jitter ${shown(jitter, 2)} px`,
      `lag ${shown(1000 * lag, 0)} ms`,
      `error ${shown(error, 1)} px`,
    ].join(" · ");
  }
}

export async function startPointer() {
  const [holder, knobs] = ["panels", "knobs"].map((id) => document.getElementById(id));
  const panels = [...holder.children].map((figure) => new Panel(figure));
  const knob = (name) => knobs.elements[name].valueAsNumber;
  const ours = await createFilter({ channels: 2, model: "micro" });
  const euros = [new OneEuroFilter(60), new OneEuroFilter(60)];
  let pointer, before, visible;
  let [time, frames] = [0, 0];

  const forget = () => panels.forEach((panel) => (panel.meter = new Meter()));
  knobs.oninput = () => {
    ours.setPreferences({ steadiness: knob("steadiness") });
    for (const euro of euros) euro.setParameters(60, knob("cutoff"), knob("beta"));
    forget();
  };
  knobs.oninput();

  // Entering a panel is a leap that no hand made, so the figures wait until all have caught up.
  let entered = -Infinity;
  for (const { canvas } of panels) {
    canvas.onpointerenter = () => (entered = time);
    canvas.onpointerdown = canvas.onpointermove = (at) => (pointer = [at.offsetX, at.offsetY]);
  }
  new IntersectionObserver((seen) => (visible = seen.at(-1).isIntersecting)).observe(holder);

  function frame(now) {
    requestAnimationFrame(frame);
    const dt = Math.min((now - before) / 1000, LONGEST_FRAME);
    before = now;
    if (!visible || !(dt > 0)) return;
    time += dt;
    if (time - entered < 0.3) forget();
    const truth = pointer ?? rehearsed(time, panels[0].canvas);
    const raw = truth.map((x) => x + knob("noise") * normal());
    const estimates = {
      raw,
      euro: raw.map((x, n) => euros[n].filter(x, time)),
      ours: [...ours.step(raw, dt).value],
    };
    for (const panel of panels) panel.show(truth, estimates[panel.name], dt);
    if (frames++ % 10 === 0) panels.forEach((panel) => panel.report());
  }
  requestAnimationFrame(frame);
}
