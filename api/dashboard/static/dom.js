// Strings only ever become text nodes or attribute values, so users' text cannot become markup.

const SVG_TAGS = new Set(["svg", "polyline", "rect", "title"]);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button", {href}, "Text")`. The attributes may be left out; falsy children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Like `fill`, but an element that would look the same is left alone, and so keeps focus and selection. */
export function refill(element, ...children) {
  const fresh = element.cloneNode();
  fill(fresh, children);
  if (!fresh.isEqualNode(element)) fill(element, [...fresh.childNodes]);
}
