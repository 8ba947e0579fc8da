// The one way in which this page makes elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */

/** @type {(children: Child[]) => (Node | string)[]} */
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** @type {(tag: string, attributes?: Record<string, string | Function>, ...children: Child[]) => HTMLElement} */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Leaves alone what has not changed, so that a refresh keeps the user's selection and focus.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function fill(parent, ...children) {
  const draft = parent.cloneNode(false);
  draft.append(...present(children));
  if (!draft.isEqualNode(parent)) parent.replaceChildren(...draft.childNodes);
}

/** @type {(headings: string[], rows: Child[][]) => HTMLElement} */
export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))));
  return h("div", { class: "sheet" }, h("table", {}, head, body));
}
