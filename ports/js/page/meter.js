// Measures how a filter follows a known path, over the last few seconds that bear on each figure.

const MEMORY_SECONDS = 3;
const SETTLING_SECONDS = 0.3;

const minus = (a, b) => [a[0] - b[0], a[1] - b[1]];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1];

class Ratio {
  above = 0;
  below = 0;

  add(above, below, dt) {
    const kept = Math.exp(-dt / MEMORY_SECONDS);
    this.above = kept * this.above + above * dt;
    this.below = kept * this.below + below * dt;
  }

  get value() {
    return this.above / this.below;
  }
}

export class Meter {
  #jitter = new Ratio();
  #lag = new Ratio();
  #error = new Ratio();
  #rested = 0;
  #last;

  add(truth, estimate, dt) {
    const last = this.#last ?? { truth, estimate };
    const velocity = minus(truth, last.truth).map((x) => x / dt);
    const [miss, step] = [minus(truth, estimate), minus(estimate, last.estimate)];
    this.#rested = dot(velocity, velocity) > 0 ? 0 : this.#rested + dt;
    if (this.#rested > SETTLING_SECONDS) this.#jitter.add(dot(step, step), 1, dt);
    // The delay that best explains the miss, by least squares.
    if (!this.#rested) this.#lag.add(dot(miss, velocity), dot(velocity, velocity), dt);
    this.#error.add(dot(miss, miss), 1, dt);
    this.#last = { truth, estimate };
  }

  /** Root mean squares in pixels, and a lag in seconds. Each is NaN until it has been seen. */
  get figures() {
    const [jitter, error] = [this.#jitter, this.#error].map((x) => Math.sqrt(x.value));
    return { jitter, lag: this.#lag.value, error };
  }
}
