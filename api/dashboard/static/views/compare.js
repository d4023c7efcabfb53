import { h } from "../dom.js";
import { counted } from "../format.js";
import { comparison } from "../parts/comparison.js";
import { empty, heading, linkButton } from "../widgets.js";

export async function compareView(view) {
  const ids = [...new Set(view.query.jobs?.split(",").filter(Boolean))];
  const choose = linkButton("#/jobs", "Choose jobs");
  if (!ids.length) return h("div.card", empty("Nothing to compare", "Tick two or more jobs in the list.", choose));
  const { summary, plots } = await comparison(ids, view);
  const subtitle = `${counted(ids.length, "job")}, with the settings in which they differ.`;
  return [heading(h("h1", "Compare"), subtitle, choose), summary, plots];
}
