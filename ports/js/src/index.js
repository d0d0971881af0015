// See index.d.ts for what each call does.
import { engineFor } from "./engine.js";

const MOST_CHANNELS = { micro: 100_000, v4: 10_000 };
const FIELDS = 4;
const unreachable = new FinalizationRegistry((close) => close());

function demand(holds, name, what, given) {
  const shown = typeof given === "string" ? JSON.stringify(given) : String(given);
  if (!holds) throw new RangeError(`${name} must be ${what}, not ${shown}.`);
}

function checkedPreferences({ steadiness = 0, expectOutliers = false, ...others }) {
  const [unknown] = Object.keys(others);
  if (unknown) throw new TypeError(`There is no option "${unknown}".`);
  const inRange = typeof steadiness === "number" && steadiness >= 0 && steadiness <= 1;
  demand(inRange, "steadiness", "from 0 to 1", steadiness);
  demand(typeof expectOutliers === "boolean", "expectOutliers", "true or false", expectOutliers);
  return [steadiness, expectOutliers];
}

// Made out here, so that it does not keep the filter alive.
const closer = (calls, stream) => () => calls.close_stream(stream);

class Filter {
  #engine;
  #channels;
  #address;

  constructor(engine, channels, period) {
    this.#engine = engine;
    this.#channels = channels;
    this.#address = engine.calls.open_stream(engine.weights, engine.count, channels, period);
    if (!this.#address) throw new RangeError(`There is no memory for ${channels} more channels.`);
    unreachable.register(this, closer(engine.calls, this.#address), this);
  }

  get #stream() {
    if (!this.#address) throw new Error("This filter has been disposed of.");
    return this.#address;
  }

  step(row, dt) {
    const engine = this.#engine;
    const channels = this.#channels;
    const readings = typeof row === "number" ? [row] : row;
    if (readings?.length !== channels) {
      throw new TypeError(`A row must be an array of ${channels} numbers.`);
    }
    const timed = dt === undefined || (typeof dt === "number" && !(dt < 0 || dt === Infinity));
    if (!timed) demand(false, "dt", "a finite number, zero or more", dt);
    const address = engine.calls.row_of_stream(this.#stream);
    const shared = engine.view(Float64Array, address, (1 + FIELDS) * channels);
    for (let n = 0; n < channels; n++) {
      const reading = readings[n] ?? NaN;
      if (typeof reading !== "number") {
        throw new TypeError(`Reading ${n} must be a number or null, but is a ${typeof reading}.`);
      }
      shared[n] = reading;
    }
    engine.check(engine.calls.step(this.#stream, dt ?? NaN));
    const field = (k) => shared.slice(k * channels, (k + 1) * channels);
    return { value: field(1), lower: field(2), upper: field(3), rate: field(4) };
  }

  setPreferences(preferences = {}) {
    this.#engine.check(this.#engine.calls.prefer(this.#stream, ...checkedPreferences(preferences)));
  }

  // Runs the core's save or restore on a copy of `bytes`, and gives that copy as it was left.
  #exchange(call, bytes) {
    const [engine, stream] = [this.#engine, this.#stream];
    const address = engine.store(bytes);
    try {
      engine.check(call(stream, address, bytes.length));
      return engine.view(Uint8Array, address, bytes.length).slice();
    } finally {
      engine.calls.release(address);
    }
  }

  save() {
    const { calls } = this.#engine;
    return this.#exchange(calls.save, new Uint8Array(calls.saved_bytes(this.#stream)));
  }

  restore(saved) {
    if (!(saved instanceof Uint8Array)) throw new TypeError("A saved state is a Uint8Array.");
    this.#exchange(this.#engine.calls.restore, saved);
  }

  dispose() {
    if (unreachable.unregister(this)) this.#engine.calls.close_stream(this.#address);
    this.#address = 0;
  }
}

export async function createFilter({ channels, model = "v4", period, ...preferences } = {}) {
  demand(Object.hasOwn(MOST_CHANNELS, model), "model", '"v4" or "micro"', model);
  const most = MOST_CHANNELS[model];
  const counted = Number.isInteger(channels) && channels >= 1 && channels <= most;
  demand(counted, "channels", `a whole number from 1 to ${most}`, channels);
  const positive = typeof period === "number" && period > 0 && Math.fround(period) < Infinity;
  demand(period === undefined || positive, "period", "a positive number", period);
  checkedPreferences(preferences);
  const filter = new Filter(await engineFor(model), channels, period ?? NaN);
  filter.setPreferences(preferences);
  return filter;
}
