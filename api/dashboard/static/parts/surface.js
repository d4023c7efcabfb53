// The loss over two coefficients, with the path that each job took across it.

import { remember } from "../address.js";
import { get } from "../api.js";
import { chart, colour, dots, plain, titled } from "../chart.js";
import { fill, h } from "../dom.js";
import { counted, number } from "../format.js";
import { poll } from "../polling.js";
import { card, failure, inline, loading, select } from "../widgets.js";

const DEPTHS = [[0, "rgba(63, 127, 224, 0.42)"], [0.5, "rgba(110, 150, 200, 0.16)"], [1, "rgba(139, 152, 165, 0.02)"]];

function contours({ x, y, loss }) {
  const least = Math.min(...loss.flat().filter((value) => value !== null));
  return {
    type: "contour",
    x: x.values,
    y: y.values,
    // By the root of the height, a quadratic bowl has evenly spaced lines.
    z: loss.map((row) => row.map((value) => (value === null ? null : Math.sqrt(value - least)))),
    text: loss.map((row) => row.map((value) => `loss ${number(value)}`)),
    hoverinfo: "x+y+text",
    ncontours: 18,
    colorscale: DEPTHS,
    contours: { coloring: "heatmap" },
    line: { color: "rgba(125, 145, 170, 0.5)", width: 0.8 },
    showscale: false,
  };
}

export function surface(tracks, labels, { query, signal }) {
  const names = Object.keys(tracks[0].points[0].parameters);
  const axes = names.length > 2 ? names.slice(1, 3) : [...names];
  if (query.x !== query.y && names.includes(query.x) && names.includes(query.y)) axes.splice(0, 2, query.x, query.y);
  const [plot, state, caption] = [chart("Loss surface", ".tall"), h("div.stack"), h("small")];
  // The job that climbed highest has the grid that holds the most of all paths.
  const peak = ({ points }) => points.reduce((most, { loss }) => Math.max(most, loss), 0);
  const widest = () => tracks.reduce((best, track) => (peak(track) > peak(best) ? track : best));
  let [grid, ground, paths, loadedFor] = [null, null, [], null];

  async function load() {
    const track = widest();
    const wanted = JSON.stringify([axes, track.address, track.isDone]);
    if (wanted === loadedFor) return;
    loadedFor = wanted;
    if (!grid) fill(state, loading("The next free worker maps the surface…"));
    plot.hidden = !grid;
    const ask = async () => {
      const found = await get(`${track.address}/surface`, { x: axes[0], y: axes[1], wait: 2 });
      if (wanted !== loadedFor) return false;
      if (!found.grid) return true;
      [grid, ground, plot.hidden] = [found.grid, contours(found.grid), false];
      const others = names.length > 2 ? " Other coefficients are as at the best step." : "";
      const bottom = grid.x.lowest === null ? "the loss falls without end" : "the cross the lowest point";
      fill(caption, `From ${counted(grid.rows, "row")}. The ring is the start, and ${bottom}.${others}`);
      fill(state);
      draw(paths);
    };
    await poll(signal, ask).catch((error) => fill(state, failure(error)));
  }

  function draw(reached) {
    paths = reached;
    load();
    if (!grid) return;
    const along = (points) => [grid.x, grid.y].map(({ name }) => points.map(({ parameters }) => parameters[name]));
    const isInside = ({ parameters }) =>
      [grid.x, grid.y].every(({ name, values }) => values[0] <= parameters[name] && parameters[name] <= values.at(-1));
    const wildestFirst = [...tracks.keys()].sort((left, right) => peak(tracks[right]) - peak(tracks[left]));
    const traces = wildestFirst.flatMap((place) => {
      // Once a path has left for good, its swings would only paint over the valley.
      const points = paths[place].slice(0, paths[place].findLastIndex(isInside) + 2);
      const color = colour(tracks.length > 1 ? place : 1);
      const text = points.map(({ step, loss }) => `${plain(labels[place])}, step ${step}: loss ${number(loss)}`);
      const mode = points.length > 300 ? "lines" : "lines+markers";
      return [
        dots(...along(points), { color, size: 5, opacity: 1 }, { mode, text, hoverinfo: "text", line: { color, width: 1.8 } }),
        dots(...along(points.slice(0, 1)), { color, size: 13, opacity: 1, symbol: "circle-open" }),
        dots(...along(points.slice(-1)), { color, size: 11, opacity: 1, line: { color: "#fff", width: 1.5 } }),
      ];
    });
    const cross = { symbol: "x-thin-open", size: 16, opacity: 1, color: colour(5), line: { width: 2 } };
    const lowest = dots([grid.x.lowest], [grid.y.lowest], cross);
    const axis = ({ name, values }) => titled(name, { range: [values[0], values.at(-1)], showgrid: false });
    const layout = { xaxis: axis(grid.x), yaxis: axis(grid.y), uirevision: JSON.stringify([grid.x.name, grid.y.name]) };
    plot.draw([ground, ...traces, lowest], layout);
  }

  const choosers = [0, 1].map((side) =>
    select(names, axes[side], (name) => {
      if (name === axes[1 - side]) choosers[1 - side].value = axes[1 - side] = axes[side];
      axes[side] = name;
      remember({ x: axes[0], y: axes[1] });
      load();
    }),
  );
  const tools = [inline("Across", choosers[0]), inline("Up", choosers[1])];
  return { element: card("Loss surface", tools, state, plot, caption), draw };
}
