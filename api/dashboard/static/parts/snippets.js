// A job's request, as a command and as a program.

import { token } from "../api.js";
import { fill, h } from "../dom.js";
import { action, card, segments } from "../widgets.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const service = () => new URL(".", location.href).href.slice(0, -1);

function asCurl(request) {
  const headers = ["-H 'Content-Type: application/json'"];
  if (token.get()) headers.push('-H "Authorization: Bearer $THALWEG_TOKEN"');
  return [`curl ${quoted(`${service()}/v1/jobs`)}`, ...headers, `-d ${quoted(JSON.stringify(request, null, 2))}`].join(" \\\n  ");
}

function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map(([key, item]) => `${literal(key)}: ${literal(item)}`).join(", ")}}`;
}

function asPython(request) {
  const keywords = Object.entries(request).map(([name, value]) => `    ${name}=${literal(value)},\n`);
  return `from thalweg import Client\n\nclient = Client(${literal(service())})\nmodel = client.fit(\n${keywords.join("")})`;
}

export function snippets(request) {
  const [text, errors] = [h("pre", { tabindex: 0 }), h("div.stack")];
  let write = asCurl;
  const update = () => fill(text, write(request()));
  const choice = segments("Language", { curl: "curl", python: "Python" }, "curl", (language) => {
    write = language === "curl" ? asCurl : asPython;
    update();
  });
  const copy = navigator.clipboard && action("Copy", errors, () => navigator.clipboard.writeText(text.textContent), "quiet");
  update();
  return { element: card("The same from code", [copy, choice], text, errors), update };
}
