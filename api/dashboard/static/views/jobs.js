import { addressOf, comparing, go, remember } from "../address.js";
import { get, orNull, path } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { duration, moment, number, purposeOf, titleOf } from "../format.js";
import { demoOffer } from "../parts/demo.js";
import { PAGE_SIZE, pageLinks } from "../parts/pager.js";
import { sparkline } from "../parts/sparks.js";
import { hasEnded, progressBar, secondsOf, statusOf } from "../parts/verdict.js";
import { cellsOf, empty, failure, heading, link, linkButton, select, table } from "../widgets.js";

const STATUSES = [["", "Any status"], "queued", "running", "succeeded", "failed", "cancelled"];

function progressOf(job) {
  const steps = job.progress ? `step ${number(job.progress.step)}` : "";
  if (job.status !== "running") return [hasEnded(job) && duration(secondsOf(job)), h("small", steps)];
  const left = job.progress?.eta_seconds;
  return [progressBar(job), h("small", steps, left != null && ` · ${duration(left)} left`)];
}

export async function jobsView({ query, signal, keep }) {
  const wanted = { search: query.search, status: query.status, cursor: query.cursor };
  const [chosen, curves] = [new Set(), new Map()];
  const compare = h("button", { disabled: true, onclick: () => go(comparing([...chosen])) }, "Compare");
  function choose(id, isChosen) {
    chosen[isChosen ? "add" : "delete"](id);
    compare.disabled = chosen.size < 2;
    fill(compare, chosen.size ? `Compare ${chosen.size}` : "Compare");
  }
  const tick = (job) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Compare ${titleOf(job)}`,
      checked: chosen.has(job.id),
      onchange: (event) => choose(job.id, event.target.checked),
    });
  const columns = [
    [h("span.unseen", "Compare"), tick],
    ["Job", (job) => [link(addressOf("jobs", job.id), titleOf(job)), h("small", purposeOf(job.spec), job.sweep && " · in a sweep")]],
    ["Status", statusOf],
    ["Progress", progressOf, ".optional"],
    ["Loss", (job) => number(job.progress?.loss), ".numeric.optional"],
    ["Curve", (job) => sparkline(curves.get(job.id)?.points ?? [])],
    ["Submitted", (job) => moment(job.created_at), ".numeric.optional"],
  ];
  const [list, remark, pages] = [table(columns, []), h("div.stack"), h("div.row")];
  const body = list.querySelector("tbody");

  // Rows stay in place, so that an update takes neither the focus nor a click away.
  function draw(jobs) {
    const ids = new Set(jobs.map(({ id }) => id));
    for (const row of [...body.rows]) if (!ids.has(row.dataset.id)) row.remove();
    jobs.forEach((job, place) => {
      const [row, cells] = [body.rows[place], cellsOf(columns, job)];
      if (row?.dataset.id !== job.id) body.insertBefore(h("tr", { "data-id": job.id }, cells), row ?? null);
      else cells.forEach((cell, column) => column && refill(row.cells[column], [...cell.childNodes]));
    });
  }
  async function loadCurve({ id, progress }) {
    if (!progress || curves.get(id)?.next >= progress.step) return;
    curves.set(id, await get(path`v1/jobs/${id}/history`, { points: 40 }).catch(orNull));
  }
  let turn = 0;
  async function refresh(first) {
    const mine = ++turn;
    const { items, next } = first ?? (await get("v1/jobs", { ...wanted, limit: PAGE_SIZE }));
    if (mine !== turn) return true;
    draw(items);
    list.hidden = !items.length;
    refill(remark, !items.length && empty("No job matches", "Search looks at names, ids and targets."));
    refill(pages, pageLinks("jobs", wanted, next));
    await Promise.all(items.map(loadCurve));
    if (mine === turn) draw(items);
    return true;
  }
  function narrow(change) {
    remember(Object.assign(wanted, change, { cursor: null }));
    refresh().catch((error) => fill(remark, failure(error)));
  }

  let first = await get("v1/jobs", { ...wanted, limit: PAGE_SIZE });
  const hasNone = !first.items.length && !Object.values(wanted).some(Boolean);
  const search = h("input", {
    type: "search", maxlength: 500, value: wanted.search, placeholder: "Search by name, id or target", "aria-label": "Search",
    oninput: (event) => narrow({ search: event.target.value }),
  });
  const status = select(STATUSES, wanted.status, (value) => narrow({ status: value }));
  status.ariaLabel = "Status";
  const panel = h("div.card", { hidden: hasNone }, h("div.row", search, status, compare), list, remark, pages);
  const offer = hasNone ? demoOffer(signal, linkButton("#/new", "Fit your own file")) : null;
  keep(async () => {
    const known = first;
    first = undefined;
    await refresh(known);
    if (offer && body.rows.length) [offer.hidden, panel.hidden] = [true, false];
    return true;
  }, 1000);
  const top = heading(h("h1", "Jobs"), "Newest first. Tick some to compare them.", linkButton("#/new", "New fit", "primary"));
  return [top, offer, panel];
}
