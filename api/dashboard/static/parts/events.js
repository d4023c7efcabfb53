// A job's log of events, as a table that grows by asking only for the new ones.

import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { inWords, shortId } from "../format.js";
import { card, table } from "../widgets.js";

const MOST_SHOWN = 200;
const timeOf = (event) => new Date(event.at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
const COLUMNS = [
  ["Time", timeOf],
  ["Event", (event) => inWords(event.kind)],
  ["Code", (event) => event.code && h("code", event.code)],
  ["Worker", (event) => event.worker && h("code", { title: event.worker }, shortId(event.worker))],
  ["Attempt", (event) => event.attempt, ".numeric"],
];

export function eventLog(jobId) {
  const element = h("div.stack");
  let shown = [];

  async function update() {
    const page = await get(path`v1/jobs/${jobId}/events`, { cursor: shown.at(-1)?.number, limit: 1000 });
    if (!page.items.length) return;
    shown = shown.concat(page.items).slice(-MOST_SHOWN);
    const note = shown[0].number > 1 && h("small", `The latest ${MOST_SHOWN}`);
    fill(element, card("Events", note, table(COLUMNS, shown)));
    if (page.next) await update();
  }

  return { element, update };
}
