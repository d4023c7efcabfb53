// All that is plotted of some jobs, kept up to date.

import { fill, h } from "../dom.js";
import { empty } from "../widgets.js";
import { curves } from "./curves.js";
import { descent, hasDescent } from "./descent.js";

export function plots(tracks, labels, view) {
  const element = h("div.stack");
  let lines, paths, drawn;

  function draw() {
    const reached = String(tracks.map(({ points, isDone }) => [points.at(-1)?.step, isDone]));
    if (reached === drawn) return;
    drawn = reached;
    if (!tracks.some(({ points }) => points.length)) {
      fill(element, h("div.card", empty("No step has been taken", "The curves begin with the first step.")));
      return;
    }
    if (!lines) {
      lines = curves(tracks, labels, view.query);
      fill(element, lines.loss, lines.steps);
    }
    if (!paths && hasDescent(tracks)) {
      paths = descent(tracks, labels, view);
      const all = [lines.loss, ...paths.pictures];
      fill(element, all.slice(0, -2), h("div.pair", all.slice(-2)), paths.controls, lines.steps);
    }
    lines.draw();
    paths?.draw();
  }

  return { element, draw };
}
