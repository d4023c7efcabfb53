import { addressOf } from "../address.js";
import { linkButton } from "../widgets.js";

export const PAGE_SIZE = 25;

export const pageLinks = (section, query, next) => [
  query.cursor && linkButton(addressOf(section, null, { ...query, cursor: null }), "Newest"),
  next && linkButton(addressOf(section, null, { ...query, cursor: next }), "Older"),
];
