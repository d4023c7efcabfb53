// The only module that talks to the service.

export class Problem extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }

  get isOutage() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const token = {
  get: () => sessionStorage.getItem("thalweg-token"),
  set: (value) => sessionStorage.setItem("thalweg-token", value),
};

/** A tag for templates, which keeps whatever is put in to one segment of the path. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

export function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([key, value]) => [value ?? []].flat().map((item) => [key, item]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value !== "")));
  return text && `?${text}`;
}

export async function send(method, to, { query = {}, body, read = "json" } = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const payload = body instanceof Blob ? body : JSON.stringify(body);
  if (typeof payload === "string") headers["Content-Type"] = "application/json";
  let reply;
  try {
    reply = await fetch(to + queryOf(query), { method, headers, body: payload });
    if (reply.ok) return await reply[read]();
  } catch {
    throw new Problem(0, "unreachable", "The service does not answer.");
  }
  const problem = await reply.json().catch(() => ({ detail: reply.statusText }));
  if (reply.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new Problem(reply.status, problem.code, problem.detail);
}

export const get = (to, query) => send("GET", to, { query });
export const post = (to, body, query) => send("POST", to, { body, query });

/** For things that may have been deleted since. */
export function orNull(error) {
  if (error.status === 404) return null;
  throw error;
}

export async function download(to, query, name) {
  const href = URL.createObjectURL(await send("GET", to, { query, read: "blob" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
