import assert from "node:assert/strict";
import { test } from "node:test";
import { Meter } from "../page/meter.js";

test("a known delay and a known shake are measured as such", () => {
  const [delayed, shaken] = [new Meter(), new Meter()];
  for (let frame = 0; frame < 200; frame++) {
    const time = frame / 50;
    delayed.add([300 * time, 400 * time], [300 * (time - 0.04), 400 * (time - 0.04)], 1 / 50);
    shaken.add([0, 0], [0, frame % 2 ? 1 : -1], 1 / 50);
  }
  const rounded = ({ figures }) => Object.values(figures).map((x) => Number(x.toFixed(6)));
  assert.deepEqual(rounded(delayed), [NaN, 0.04, 20]);
  assert.deepEqual(rounded(shaken), [2, NaN, 1]);
});
