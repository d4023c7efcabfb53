// A job's settings as the API's schema describes them.

import { get } from "../api.js";

let schemas;

function resolve(schema) {
  const choices = (schema.anyOf ?? [schema]).map((one) => (one.$ref ? schemas[one.$ref.split("/").pop()] : one));
  return choices.filter((choice) => choice.type !== "null");
}

function settingsOf(schema, above) {
  return Object.entries(schema.properties).flatMap(([name, property]) => {
    const [choices, path] = [resolve(property), [...above, name]];
    const section = choices.find((choice) => choice.properties);
    if (section) return settingsOf(section, path);
    return { path, key: path.join("."), choices, standard: property.default, description: property.description };
  });
}

/** One entry for each setting, however deep. */
export async function jobSettings() {
  schemas ??= (await get("openapi.json")).components.schemas;
  return settingsOf(schemas.JobRequest, []).filter(({ key }) => !["data", "dataset"].includes(key));
}

export const valueAt = (spec, path) => path.reduce((holder, name) => holder?.[name], spec);

export function setAt(spec, path, value) {
  path.slice(0, -1).reduce((holder, name) => (holder[name] ??= {}), spec)[path.at(-1)] = value;
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** What was typed, as the type that the setting takes. Whatever fits none goes as text, for the API to explain. */
export function fromText({ choices }, text) {
  const types = choices.map((choice) => choice.type);
  if (types.every((type) => type === "string")) return text;
  try {
    const value = JSON.parse(text);
    if (types.length > 1 || types[0] !== "array" || Array.isArray(value)) return value;
  } catch {
    if (types.length > 1 || types[0] !== "array") return text;
  }
  const items = text.split(",").map((item) => item.trim());
  return choices[0].items?.type === "string" ? items : items.map((item) => (isNaN(item) ? item : Number(item)));
}
