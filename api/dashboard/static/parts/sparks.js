// Pictures small enough for a table's cell, drawn without the plotting library.

import { h } from "../dom.js";
import { number } from "../format.js";

const [WIDTH, HEIGHT, BINS] = [120, 28, 20];
const frame = (label, ...marks) =>
  h("svg.spark", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, marks);

export function sparkline(points) {
  if (points.length < 2) return null;
  const losses = points.map((point) => point.loss);
  const [low, high, last] = [Math.min(...losses), Math.max(...losses), points.at(-1)];
  const places = points.map(({ step, loss }) => [(WIDTH * step) / last.step, (HEIGHT * (high - loss)) / (high - low || 1)]);
  const line = h("polyline", { points: places.join(" "), fill: "none", stroke: "currentColor", "stroke-width": 1.6 });
  return frame(`Loss from ${number(losses[0])} to ${number(last.loss)}`, line);
}

export function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((left, right) => right[1] - left[1]);
}

function binned(values, describe) {
  const low = Math.min(...values);
  const width = (Math.max(...values) - low) / BINS || 1;
  const bins = Array.from({ length: BINS }, (_, place) => [`from ${describe(low + place * width)}`, 0]);
  for (const value of values) bins[Math.min(Math.floor((value - low) / width), BINS - 1)][1] += 1;
  return bins;
}

function barsOf(type, values) {
  if (type === "number") return binned(values, number);
  if (type === "datetime") return binned(values.map(Date.parse), (time) => new Date(time).toLocaleDateString());
  return tally(values).slice(0, BINS);
}

export function distribution(column, cells) {
  const values = cells.filter((cell) => cell !== null);
  if (!values.length || column.type === "sparse") return null;
  const bars = barsOf(column.type, values);
  const [most, width] = [Math.max(...bars.map(([, count]) => count)), WIDTH / Math.max(bars.length, 5)];
  const marks = bars.map(([label, count], place) => {
    const height = (HEIGHT * count) / most;
    const box = { x: place * width, y: HEIGHT - height, width: width - 1.2, height, rx: 1, fill: "currentColor" };
    return h("rect", box, h("title", `${label}: ${count} in the sample`));
  });
  return frame(`Distribution of ${column.name}`, marks);
}
