import assert from "node:assert/strict";
import { test } from "node:test";
import { createFilter } from "filterfm";

const row = (t) => [Math.sin(t / 9) + ((t * 7919) % 13) / 50, (t * 31) % 7];

test("a saved stream carries on exactly, even after the memory has grown", async () => {
  const first = await createFilter({ channels: 2, steadiness: 0.5 });
  for (let t = 0; t < 100; t++) first.step(row(t));
  const kept = first.step(row(100));
  const copy = structuredClone(kept);
  const large = await createFilter({ channels: 200 });
  const second = await createFilter({ channels: 2 });
  second.restore(first.save());
  for (let t = 101; t < 200; t++) assert.deepEqual(second.step(row(t)), first.step(row(t)));
  assert.deepEqual(kept, copy);
  large.dispose();
});

test("bad input is named, and changes nothing", async () => {
  await assert.rejects(createFilter(), /channels must/);
  await assert.rejects(createFilter({ channels: "2" }), /channels must .* not "2"/);
  await assert.rejects(createFilter({ channels: 1, model: "v3" }), /model must/);
  await assert.rejects(createFilter({ channels: 1, period: 0 }), /period must/);
  await assert.rejects(createFilter({ channels: 1, steady: 1 }), /no option "steady"/);
  const filter = await createFilter({ channels: 2, model: "micro" });
  for (let t = 0; t < 30; t++) filter.step(row(t));
  const saved = filter.save();
  const other = async (options) => (await createFilter(options)).save();
  const [wider, larger] = [
    await other({ channels: 3, model: "micro" }),
    await other({ channels: 2 }),
  ];
  assert.throws(() => filter.step([1]), /array of 2 numbers/);
  assert.throws(() => filter.step([1, "2"]), /Reading 1 must/);
  assert.throws(() => filter.step([1, 2], -1), /dt must/);
  assert.throws(() => filter.setPreferences({ steadiness: NaN }), /steadiness must/);
  assert.throws(() => filter.restore([...saved]), /Uint8Array/);
  assert.throws(() => filter.restore(new Uint8Array()), /not a saved state/);
  assert.throws(() => filter.restore(saved.with(99, saved[99] ^ 1)), /damaged/);
  assert.throws(() => filter.restore(wider), /number of channels/);
  assert.throws(() => filter.restore(larger), /another model/);
  assert.deepEqual(filter.save(), saved);
  filter.dispose();
  filter.dispose();
  assert.throws(() => filter.step([1, 2]), /disposed/);
});

test("a period sets the unit of the rate", async () => {
  const filter = await createFilter({ channels: 1, model: "micro", period: 0.5 });
  const rates = Array.from({ length: 200 }, (_, t) => filter.step(3 * t + row(t)[1] / 10).rate[0]);
  assert.ok(Math.abs(rates.at(-1) - 6) < 1);
});
