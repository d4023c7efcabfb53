// Plotly, loaded on first use and dressed in the page's theme.

import { fill, h } from "./dom.js";
import { failure } from "./widgets.js";

const COLOURS = ["#1597a5", "#e8833a", "#8a6be0", "#d9508a", "#4f9d45", "#3f7fe0", "#b8981f", "#8b98a5"];
export const colour = (place) => COLOURS[place % COLOURS.length];

/** Plotly reads some HTML in every label, so users' text goes through this. */
export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
export const titled = (text, more) => ({ title: { text: plain(text), standoff: 8 }, ...more });
export const dots = (x, y, marker, more) => ({
  x, y, mode: "markers", hoverinfo: "x+y", marker: { size: 6, opacity: 0.6, ...marker }, ...more,
});
export const guide = (ends) => ({ type: "line", line: { color: colour(7), width: 1, dash: "dot" }, ...ends });

const BUTTONS = ["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"];
const CONFIG = { displaylogo: false, showTips: false, modeBarButtons: [BUTTONS] };
const charts = new Map();
let library;

const plotly = () =>
  (library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = undefined;
      reject(new Error("The plotting library did not load. Reload the page."));
    };
    document.head.append(h("script", { src: "static/plotly.min.js", onload: () => resolve(window.Plotly), onerror }));
  }));

/** Starts the download while a view still waits for its data. `render` reports a failure. */
export const expectCharts = () => plotly().catch(() => {});

function themed(element, { xaxis, yaxis, ...layout }) {
  const style = getComputedStyle(element);
  const [muted, line, text] = [style.color, style.borderTopColor, style.outlineColor];
  const background = getComputedStyle(element.closest(".card")).backgroundColor;
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, exponentformat: "e" };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 48, r: 12, t: 26, b: 36 },
    paper_bgcolor: background,
    plot_bgcolor: background,
    font: { family: style.fontFamily, size: 12, color: muted },
    hoverlabel: { bgcolor: background, bordercolor: line, font: { color: text }, namelength: -1 },
    modebar: { bgcolor: background, color: muted, activecolor: text },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", tracegroupgap: 0 },
    showlegend: false,
    uirevision: "kept", // a zoom outlasts new points
    xaxis: { ...axis, ...structuredClone(xaxis) },
    yaxis: { ...axis, ...structuredClone(yaxis) },
    ...layout,
  };
}

const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => charts.get(target)?.()));

/** An element with `draw(traces, layout)`. It is drawn once it is on the page, and again when its size changes. */
export function chart(label, classes = "", onzoom = () => {}) {
  const element = h(`div.chart${classes}`, { role: "figure", "aria-label": label });
  let figure, frame;
  async function render() {
    const Plotly = await plotly();
    if (!figure || !element.clientWidth) return;
    const isFirst = !element.data;
    await Plotly.react(element, figure.traces, themed(element, figure.layout), CONFIG);
    if (isFirst) element.on?.("plotly_relayout", onzoom);
  }
  function schedule() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => render().catch((error) => fill(element, failure(error))));
  }
  element.draw = (traces, layout) => {
    figure = { traces, layout };
    schedule();
    return element;
  };
  charts.set(element, schedule);
  resizes.observe(element);
  return element;
}

export const redrawCharts = () => charts.forEach((schedule) => schedule());

export function discardCharts() {
  for (const element of charts.keys()) if (element.data) window.Plotly.purge(element);
  resizes.disconnect();
  charts.clear();
}
