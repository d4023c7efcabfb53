// Several jobs on one plot, with their results and the settings in which they differ.

import { addressOf } from "../address.js";
import { colour } from "../chart.js";
import { h, refill } from "../dom.js";
import { duration, number } from "../format.js";
import { link, table } from "../widgets.js";
import { plots } from "./plots.js";
import { asText, jobSettings, valueAt } from "./schema.js";
import { Track, advanceAll, labelsOf } from "./track.js";
import { secondsOf, statusOf } from "./verdict.js";

function differing(settings, jobs) {
  const compared = [{ key: "dataset", path: ["dataset"] }, ...settings.filter(({ key }) => !["name", "promote"].includes(key))];
  return compared
    .map(({ key, path }) => [key, (job) => asText(valueAt(job.spec, path) ?? "–")])
    .filter(([, text]) => new Set(jobs.map(text)).size > 1)
    .map(([key, text]) => [key, (job) => h("code", { title: text(job) }, text(job))]);
}

/** `names` stand in for the jobs' own. */
export async function comparison(ids, view, names) {
  const tracks = ids.map((id) => new Track(id));
  const [settings] = await Promise.all([jobSettings(), advanceAll(tracks)]);
  const labels = names ?? labelsOf(tracks);
  const [summary, pictures] = [h("div.card"), plots(tracks, labels, view)];

  function draw() {
    const jobs = tracks.map(({ job }) => job);
    const title = (job, place = jobs.indexOf(job)) => [
      h("span.swatch", { style: `background: ${colour(place)}` }),
      link(addressOf("jobs", job.id), labels[place]),
      job.spec.warm_start && h("span.muted", " warm"),
    ];
    const columns = [
      ["Job", title],
      ["Status", statusOf],
      ...differing(settings, jobs),
      ["Loss", (job) => number(job.progress?.loss), ".numeric"],
      ["Steps", (job) => number(job.progress?.step), ".numeric"],
      ["Time", (job) => duration(secondsOf(job)), ".numeric"],
    ];
    refill(summary, table(columns, jobs));
    pictures.draw();
  }

  draw();
  view.keep(async () => {
    const goesOn = await advanceAll(tracks);
    draw();
    return goesOn;
  });
  return { summary, plots: pictures.element };
}
