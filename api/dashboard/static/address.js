// Each view's address lives in the fragment, so the service needs only one page.

import { path, queryOf } from "./api.js";

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function current() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, id] = route.split("/").map(decoded);
  return { section, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const addressOf = (section, id, query = {}) => `#/${section}${id ? path`/${id}` : ""}${queryOf(query)}`;
export const comparing = (ids) => `#/compare?jobs=${ids.map(encodeURIComponent).join(",")}`;
export const go = (address) => location.assign(address);

/** Put a view's own settings in its address without drawing it again. */
export function remember(settings) {
  const { section, id, query } = current();
  history.replaceState(null, "", addressOf(section, id, { ...query, ...settings }));
}
