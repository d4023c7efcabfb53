// Loss, gradient norm and step size of one job or of several, on one choice of axes.

import { remember } from "../address.js";
import { chart, colour, plain, titled } from "../chart.js";
import { fill, h } from "../dom.js";
import { card, failure, segments } from "../widgets.js";

const AXES = { step: "Step", epoch: "Epoch", seconds: "Time" };

/** Left alone, a logarithmic axis labels every digit, and the labels collide. */
function logTicks(traces) {
  const values = traces.flatMap(({ y }) => y).filter((value) => value > 0);
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((kept, value) => pick(kept, value), values[0]));
  const decades = Math.log10(high / low);
  if (decades > 2) return { dtick: Math.ceil(decades / 5) };
  return decades > 0.6 || !decades ? { dtick: "D2", minorloglabels: "complete" } : {};
}

export function curves(tracks, labels, query) {
  let axis = Object.hasOwn(AXES, query.by) ? query.by : "step";
  const losses = tracks.flatMap(({ points }) => points.map(({ loss }) => loss));
  const spansDecades = losses.some((loss) => loss > 100 * losses[0] || loss < losses[0] / 100);
  let scale = ["log", "linear"].includes(query.scale) ? query.scale : spansDecades ? "log" : "linear";
  const [errors, key] = [h("div.stack"), h("small", "Dotted: validation")];
  const [loss, gradient, move] = [chart("Loss", "", zoom), chart("Gradient norm", ".low"), chart("Step size", ".low")];

  function zoom(change) {
    const [low, high] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (low === undefined && !change["xaxis.autorange"]) return;
    Promise.all(tracks.map((track) => track.zoom(axis, low, high))).then(draw, (error) => fill(errors, failure(error)));
  }

  function line(place, measure, name, style) {
    const known = tracks[place].shown.filter((point) => (measure === "step_size" ? point.step > 0 : point[measure] != null));
    return {
      x: known.map((point) => point[axis]),
      y: known.map((point) => point[measure]),
      name: plain(name),
      legendgroup: String(place),
      mode: known.length < 30 ? "lines+markers" : "lines",
      line: { width: 2, ...style },
      marker: { size: 5 },
      yhoverformat: ".5~g",
    };
  }

  function draw() {
    const hasFewSteps = axis === "step" && tracks.every(({ points }) => points.length < 12);
    const across = { uirevision: axis, tickformat: ",~g", ...(hasFewSteps && { dtick: 1 }) };
    const plot = (element, traces, type) =>
      element.draw(traces, {
        xaxis: titled(axis === "seconds" ? "Seconds" : AXES[axis], across),
        yaxis: { type, uirevision: axis + type, tickformat: ",~g", nticks: 7, ...(type === "log" && logTicks(traces)) },
        hovermode: "x unified",
        showlegend: element === loss,
      });
    const isAlone = tracks.length === 1;
    const lines = (measure) => tracks.map((_, place) => line(place, measure, labels[place], { color: colour(place) }));
    const heldOut = (place) =>
      isAlone
        ? { ...line(place, "validation_loss", "validation", { color: colour(1) }), legendgroup: "" }
        : {
            ...line(place, "validation_loss", `${labels[place]}, validation`, { color: colour(place), dash: "dot" }),
            showlegend: false,
          };
    const validation = [...tracks.keys()].map(heldOut).filter(({ x }) => x.length);
    key.hidden = isAlone || !validation.length;
    plot(loss, [...lines("loss"), ...validation], scale);
    plot(gradient, lines("gradient_norm"), "log");
    plot(move, lines("step_size"), "log");
  }

  const tools = [
    key,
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
