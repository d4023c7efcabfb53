// A model of one number, drawn over its data at any step.

import { get, path } from "../api.js";
import { chart, colour, dots, plain, titled } from "../chart.js";
import { awaiting, card } from "../widgets.js";

const INTERCEPT = "(intercept)";
// By link. Others, such as a hinge's, give a margin that is on no scale that the data has.
const INVERSE_LINKS = { identity: (margin) => margin, log: Math.exp, logit: (margin) => 1 / (1 + Math.exp(-margin)) };

/** Null unless the model is a function of one numeric column. */
export function fittedLine(tracks, labels) {
  const { spec } = tracks[0].job;
  const [feature, ...others] = spec.features ?? [];
  const names = Object.keys(tracks[0].points[0].parameters);
  const isPlain = names.every((name) => [INTERCEPT, feature, `${feature}:missing`].includes(name));
  if (others.length || !isPlain || !names.includes(feature) || spec.offset || spec.exposure) return null;
  const plot = chart("The fit over the data", ".tall");
  let [rows, paths, mean] = [null, [], null];

  function draw(reached) {
    paths = reached;
    if (!rows) return;
    const [xs, ys] = [rows.x, rows.y].map((values) => values.filter((value) => value !== null));
    const [left, right, low, high] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
    const x = Array.from({ length: 80 }, (_, place) => left + ((right - left) * place) / 79);
    const at = ({ parameters }) => x.map((value) => mean((parameters[INTERCEPT] ?? 0) + parameters[feature] * value));
    const lines = paths.map((points, place) => ({
      x,
      y: at(points.at(-1)),
      name: plain(labels[place]),
      mode: "lines",
      line: { color: colour(tracks.length > 1 ? place : 1), width: 3 },
    }));
    // The frame holds the data and the start, and stays still while the line moves.
    const start = at(paths[0][0]).filter((value) => Math.abs(value - (low + high) / 2) < 3 * (high - low));
    const [bottom, top] = [Math.min(low, ...start), Math.max(high, ...start)];
    const range = [bottom - (top - bottom) / 12, top + (top - bottom) / 12];
    const layout = { xaxis: titled(feature), yaxis: titled(spec.target, { range }) };
    const marker = { color: colour(7), ...(xs.length < 50 && { size: 9, opacity: 1 }) };
    plot.draw([dots(rows.x, rows.y, marker), ...lines], layout);
  }

  async function load() {
    const [losses, { data }] = await Promise.all([
      get("v1/losses"),
      get(path`v1/datasets/${spec.dataset}/sample`, { column: [feature, spec.target] }),
    ]);
    mean = INVERSE_LINKS[losses[spec.model.loss].link];
    if (!mean) return void element.remove();
    const events = [spec.positive ?? []].flat().map(String);
    const asNumber = (cell) => (cell === null || !events.length ? cell : Number(events.includes(String(cell))));
    rows = { x: data[feature], y: data[spec.target].map(asNumber) };
    draw(paths);
    return plot;
  }

  const element = card("The fit over the data", null, awaiting(load()));
  return { element, draw };
}
