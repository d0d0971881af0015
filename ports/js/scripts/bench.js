// Times a row, after `npm run build`. It counts processor time, so other programs matter little.
import { createFilter } from "filterfm";

for (const [model, channels, rows] of [
  ["micro", 1434, 300],
  ["micro", 2, 50_000],
  ["v4", 2, 20_000],
]) {
  const filter = await createFilter({ channels, model });
  const reading = (t, n) => Math.sin(t / 20 + n) + 0.1 * Math.random();
  const all = Array.from({ length: 2 * rows }, (_, t) =>
    Array.from({ length: channels }, (_, n) => reading(t, n)),
  );
  for (const row of all.slice(0, rows)) filter.step(row, 1 / 30); // Warms up.
  const start = process.cpuUsage();
  for (const row of all.slice(rows)) filter.step(row, 1 / 30);
  const { user, system } = process.cpuUsage(start);
  console.log(`${model}, ${channels} channels: ${((user + system) / rows).toFixed(1)} µs a row`);
}
