// Loss, gradient norm and step size of one job or of several, on one choice of axes.

import { remember } from "../address.js";
import { chart, colour, plain, titled } from "../chart.js";
import { fill, h } from "../dom.js";
import { card, failure, segments } from "../widgets.js";

const AXES = { step: "Step", epoch: "Epoch", seconds: "Time" };

export function curves(tracks, labels, query) {
  let axis = Object.hasOwn(AXES, query.by) ? query.by : "step";
  const losses = tracks.flatMap(({ points }) => points.map(({ loss }) => loss));
  const spansDecades = losses.some((loss) => loss > 100 * losses.at(-1) || loss < losses[0] / 100);
  let scale = ["log", "linear"].includes(query.scale) ? query.scale : spansDecades ? "log" : "linear";
  const errors = h("div.stack");
  const [loss, gradient, move] = [chart("Loss", "", zoom), chart("Gradient norm", ".low"), chart("Step size", ".low")];

  function zoom(change) {
    const [low, high] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (low === undefined && !change["xaxis.autorange"]) return;
    Promise.all(tracks.map((track) => track.zoom(axis, low, high))).then(draw, (error) => fill(errors, failure(error)));
  }

  function line(points, measure, name, style) {
    const known = points.filter((point) => point[measure] != null);
    return {
      x: known.map((point) => point[axis]),
      y: known.map((point) => point[measure]),
      name: plain(name),
      mode: known.length < 30 ? "lines+markers" : "lines",
      line: { width: 2, ...style },
      marker: { size: 5 },
      yhoverformat: ".5~g",
    };
  }

  function draw() {
    const layout = (type) => ({
      xaxis: titled(axis === "seconds" ? "Seconds" : AXES[axis], { uirevision: axis, exponentformat: "SI" }),
      yaxis: { type, uirevision: axis + type, minorloglabels: "complete", nticks: 7 },
      hovermode: "x unified",
    });
    const isAlone = tracks.length === 1;
    const lines = (measure) => tracks.map(({ shown }, place) => line(shown, measure, labels[place], { color: colour(place) }));
    const validation = tracks.map(({ shown }, place) =>
      isAlone
        ? line(shown, "validation_loss", "validation", { color: colour(1) })
        : line(shown, "validation_loss", `${labels[place]}, validation`, { color: colour(place), dash: "dot" }),
    );
    loss.draw([...lines("loss"), ...validation.filter(({ x }) => x.length)], { ...layout(scale), showlegend: true });
    gradient.draw(lines("gradient_norm"), layout("log"));
    move.draw(lines("step_size"), layout("log"));
  }

  const tools = [
    segments("Horizontal axis", AXES, axis, (value) => {
      remember({ by: (axis = value) });
      draw();
    }),
    segments("Scale", { linear: "Linear", log: "Log" }, scale, (value) => {
      remember({ scale: (scale = value) });
      draw();
    }),
  ];
  loss.style.flex = "1 0 auto";
  return {
    loss: card("Loss", tools, loss, errors),
    steps: h("div.pair", card("Gradient norm", null, gradient), card("Step size", null, move)),
    draw,
  };
}
