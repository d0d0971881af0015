// Simulated logs, with new noise each time.

/** A standard normal number, by Box and Muller's method. */
export const normal = () =>
  Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());

const csv = (header, length, row) =>
  [header, ...Array.from({ length }, (_, n) => row(n).join(","))].join("\n");

function pendulum(n) {
  const time = n / 50;
  const size = 30 * Math.exp(-time / 15);
  const angle = size * Math.cos(3 * time) + 3 * normal();
  const speed = -size * (3 * Math.sin(3 * time) + Math.cos(3 * time) / 15) + 12 * normal();
  return [time, angle.toFixed(2), speed.toFixed(2)];
}

function scale(n) {
  const load = [0, 250, 250, 410, 120, 0][Math.floor(n / 150)];
  return [n / 10, (load + 12 * normal()).toFixed(1)];
}

function thermometer(n) {
  const time = new Date(Date.UTC(2024, 4, 1, 0, 5 * n)).toISOString();
  const degrees = 19 - 2 * Math.cos((2 * Math.PI * n) / 288) + n / 600 + 0.3 * normal();
  return [time, n > 500 && n < 530 ? "" : degrees.toFixed(1)];
}

export const EXAMPLES = {
  pendulum: () => csv("time (s),angle (°),speed (°/s)", 750, pendulum),
  scale: () => csv("time (s),weight (g)", 900, scale),
  thermometer: () => csv("time,temperature (°C)", 864, thermometer),
};
