// All that is plotted of some jobs, kept up to date.

import { fill, h } from "../dom.js";
import { empty } from "../widgets.js";
import { curves } from "./curves.js";
import { descent, hasDescent } from "./descent.js";

export function plots(tracks, labels, view) {
  const [element, small] = [h("div.stack"), h("div.stack")];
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
      fill(element, lines.loss, small, lines.steps);
    }
    if (!paths && hasDescent(tracks)) {
      paths = descent(tracks, labels, view);
      fill(small, paths.elements);
    }
    lines.draw();
    paths?.draw();
  }

  return { element, draw };
}
