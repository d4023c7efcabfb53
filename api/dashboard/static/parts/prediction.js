// A form for one row, filled in from the model's own data where that is still there.

import { path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { number, percent } from "../format.js";
import { card, field, form, select, table, warnings } from "../widgets.js";

const MOST_CLASSES_LISTED = 10;

/** The examples are plain numbers, so those go as numbers. Other text is read as the model's own file was. */
function cellOf(column, text) {
  if (text.trim() === "") return null;
  return column?.type === "number" && /^-?\d+(\.\d+)?(e[+-]?\d+)?$/.test(text) ? Number(text) : text;
}

function controlOf(column, example) {
  const value = String(example ?? "");
  if (column?.type === "category" && column.values) return select([["", "(missing)"], ...column.values], value);
  return h("input", { value, placeholder: "(missing)", autocomplete: "off" });
}

function answerOf(model, { predictions: [value], probabilities, warnings: remarks }) {
  const text = model.classes ? String(value) : [value].flat().map((part) => number(part, 6)).join(", ");
  const chances = Object.entries(probabilities ?? {}).map(([label, [chance]]) => ({ label, chance }));
  chances.sort((left, right) => right.chance - left.chance);
  const columns = [
    ["Class", ({ label }) => label],
    ["Probability", ({ label, chance }) => h("progress", { value: chance, "aria-label": label })],
    [h("span.unseen", "Percent"), ({ chance }) => percent(chance), ".numeric"],
  ];
  return [
    h("div", h("small", Array.isArray(value) ? "Place on the map" : `Predicted ${model.spec.target}`), h("p.answer", text)),
    chances.length > 0 && table(columns, chances.slice(0, MOST_CLASSES_LISTED)),
    warnings(remarks),
  ];
}

export function predictionForm(model, dataset, sample) {
  const profiles = new Map(dataset?.columns.map((column) => [column.name, column]));
  const example = (name) => sample?.data[name]?.find((cell) => cell !== null);
  const controls = model.columns.map((name) => [name, controlOf(profiles.get(name), example(name))]);
  const answer = h("div.stack", { "aria-live": "polite" });
  async function predict() {
    fill(answer);
    const data = Object.fromEntries(controls.map(([name, { value }]) => [name, [cellOf(profiles.get(name), value)]]));
    fill(answer, answerOf(model, await post(path`v1/models/${model.id}/predict`, { data })));
  }
  const fields = h("div.fields.scroll.capped", controls.map(([name, control]) => field(name, control)));
  return card("Try a prediction", null, form("Predict", predict, fields), answer);
}
