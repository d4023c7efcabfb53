// The descent of small linear models, with one slider for all of its pictures.

import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { fittedLine } from "./fitted-line.js";
import { surface } from "./surface.js";

const FRAME_MILLISECONDS = 120;
const MOST_FRAMES = 80;

/** What must be equal for two jobs to descend one surface. */
function landscapeOf({ job: { spec }, points }) {
  const { dataset, target, positive, weight, offset, exposure, model, warm_start } = spec;
  const names = Object.keys(points[0]?.parameters ?? {});
  return names.length && JSON.stringify([names, dataset, target, positive, weight, offset, exposure, model, warm_start?.pull || 0]);
}

export const hasDescent = (tracks) => landscapeOf(tracks[0]) && new Set(tracks.map(landscapeOf)).size === 1;

export function descent(tracks, labels, view) {
  const hasPlane = Object.keys(tracks[0].points[0].parameters).length > 1;
  const pictures = [hasPlane && surface(tracks, labels, view), fittedLine(tracks, labels)].filter(Boolean);
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Step shown", oninput: () => draw() });
  const [position, play] = [h("output.muted"), h("button", { onclick: () => (timer ? stop() : start()) }, "Play")];
  let timer;

  function draw() {
    const followsTheEnd = slider.value === slider.max;
    slider.max = Math.max(...tracks.map(({ points }) => points.at(-1).step));
    if (followsTheEnd) slider.value = slider.max;
    fill(position, `Step ${number(slider.valueAsNumber)} of ${number(Number(slider.max))}`);
    const paths = tracks.map(({ points }) => points.filter(({ step }) => step <= slider.valueAsNumber));
    for (const picture of pictures) picture.draw(paths);
  }

  function stop() {
    timer = clearInterval(timer);
    fill(play, "Play");
  }

  function start() {
    if (slider.value === slider.max) slider.value = 0;
    fill(play, "Pause");
    draw();
    timer = setInterval(() => {
      slider.valueAsNumber += Math.ceil(slider.max / MOST_FRAMES);
      draw();
      if (slider.value === slider.max || view.signal.aborted) stop();
    }, FRAME_MILLISECONDS);
  }

  const controls = pictures.length > 0 && h("div.card", h("div.row", play, slider, position));
  return { pictures: pictures.map(({ element }) => element), controls, draw };
}
