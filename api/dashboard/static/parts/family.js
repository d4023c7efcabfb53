// A model's ancestors, its siblings and its children, with what each warm start carried.

import { addressOf } from "../address.js";
import { get, orNull, path } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, titleOf } from "../format.js";
import { card, link } from "../widgets.js";
import { headline } from "./metrics.js";
import { transferOf } from "./verdict.js";

const [MOST_ANCESTORS, MOST_CHILDREN] = [8, 10];

export const jobOf = (model) => model.job && get(path`v1/jobs/${model.job}`).catch(orNull);

export async function family(model) {
  const line = [model];
  while (line[0].parent && line.length <= MOST_ANCESTORS) {
    const parent = await get(path`v1/models/${line[0].parent}`).catch(orNull);
    if (!parent) break;
    line.unshift(parent);
  }

  async function branch(member) {
    const place = line.findIndex(({ id }) => id === member.id);
    const [job, page] = await Promise.all([
      member.parent && jobOf(member),
      place >= 0 ? get("v1/models", { parent: member.id, limit: MOST_CHILDREN }) : { items: [] },
    ]);
    const heir = place >= 0 && line[place + 1];
    const children = [heir, ...page.items.filter(({ id }) => id !== heir?.id)].filter(Boolean);
    const isOpen = member.id === model.id;
    const title = isOpen ? h("strong", titleOf(member)) : link(addressOf("models", member.id), titleOf(member));
    const facts = h("small", `${moment(member.created_at)} · ${counted(member.rows, "row")} · ${headline(member)}`);
    const box = h("div.member", { "aria-current": isOpen && "true" }, h("div.row", title, facts), job?.transfer && transferOf(job.transfer));
    const more = page.next && h("li", link(addressOf("models", null, { parent: member.id }), "All of its children"));
    return h("li", box, children.length > 0 && h("ul", await Promise.all(children.map(branch)), more));
  }

  return card("Family tree", line[0].parent && h("small", "It has earlier ancestors."), h("ul.tree", await branch(line[0])));
}
