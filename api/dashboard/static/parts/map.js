// A t-SNE map. It has its dataset's rows in their order, so samples of the two line up.

import { remember } from "../address.js";
import { get, orNull, path } from "../api.js";
import { chart, colour, dots, plain } from "../chart.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { card, empty, failure, inline, select } from "../widgets.js";
import { tally } from "./sparks.js";

const [ROWS, MOST_LEVELS] = [5000, 12];
const sampleOf = (dataset, column) => get(path`v1/datasets/${dataset}/sample`, { rows: ROWS, column });

function coloured(x, y, cells) {
  const levels = tally(cells).map(([level]) => level);
  if (levels.length > MOST_LEVELS && cells.every((cell) => cell === null || typeof cell === "number")) {
    const marker = { color: cells, colorscale: "Viridis", opacity: 0.85, colorbar: { thickness: 10, outlinewidth: 0 } };
    return [dots(x, y, marker, { text: cells.map((cell) => number(cell)), hoverinfo: "text", showlegend: false })];
  }
  const named = new Set(levels.slice(0, MOST_LEVELS));
  const groups = Map.groupBy(cells.keys(), (row) => (named.has(cells[row]) ? String(cells[row] ?? "(missing)") : "(others)"));
  return [...groups].map(([level, rows], place) => {
    const marker = { color: colour(place), opacity: 0.8, symbol: place < 8 ? "circle" : "diamond" };
    return dots(rows.map((row) => x[row]), rows.map((row) => y[row]), marker, { name: plain(level), hoverinfo: "name" });
  });
}

export async function map(job, dataset, query) {
  const places = job?.map && (await sampleOf(job.map, ["x", "y"]).catch(orNull));
  if (!places) return card("Map", null, empty("No map to show", "Its job or the dataset of its places has been deleted."));
  const [plot, errors, { x, y }] = [chart("t-SNE map"), h("div.stack"), places.data];
  plot.style.height = "min(560px, 100vw)";
  const names = dataset?.columns.filter(({ type }) => type !== "sparse").map(({ name }) => name) ?? [];
  const chooser = select([["", "nothing"], ...names], query.colour ?? job.spec.target, (name) => {
    remember({ colour: name });
    draw().catch((error) => fill(errors, failure(error)));
  });
  async function draw() {
    const name = chooser.value;
    const traces = name ? coloured(x, y, (await sampleOf(dataset.id, name)).data[name]) : [dots(x, y, { color: colour(0) })];
    if (name !== chooser.value) return;
    const bare = { visible: false };
    plot.draw(traces, { xaxis: bare, yaxis: { ...bare, scaleanchor: "x" }, showlegend: Boolean(name), margin: { l: 0, r: 0, t: 30, b: 0 } });
  }
  await draw();
  const size = x.length < job.metrics.rows && h("small", `${number(x.length)} of ${number(job.metrics.rows)} rows`);
  return card("Map", [size, inline("Colour by", chooser)], errors, plot);
}
