// DOM construction. Strings always become text nodes, so users' text is never parsed as markup.

const SVG_TAGS = new Set(["svg", "path", "line", "text", "circle"]);
let controlCount = 0;

// Hyperscript: h("a.button", {href, onclick}, "Text"). Omits attributes and children that are false, null or undefined.
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.classList.add(...classes);
  return setChildren(node, content);
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

// Leaves the node untouched if its text would not change, so that a live region is not announced again.
export function updateChildren(node, ...children) {
  const replacement = h("div", children);
  if (node.textContent !== replacement.textContent) setChildren(node, [...replacement.childNodes]);
}

export const createButton = (text, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, text);

export const createHiddenText = (text) => h("span.visually-hidden", text);

export function createFormField(label, control, hint) {
  control.id ||= `control-${++controlCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.form-field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

// Each option is a value, or a pair of value and label.
export function setOptions(select, options, selectedValue = select.value) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return setChildren(
    select,
    pairs.map(([value, label]) => h("option", { value, selected: value === selectedValue }, label)),
  );
}

export const createSelect = (options, attributes = {}) => setOptions(h("select", attributes), options);

// tabindex makes the region scrollable from the keyboard.
export const createScrollRegion = (label, ...content) =>
  h("div.scroller", { role: "region", "aria-label": label, tabindex: 0 }, content);

export function createTableHead(...columns) {
  const cells = columns.map((column) => (column instanceof Node ? column : h("th", column)));
  return h("thead", h("tr", cells));
}

export function createTitle(text) {
  document.title = `${text} · editrules`;
  return h("h1", { tabindex: -1 }, text);
}

export function announceStatus(text) {
  setChildren(document.getElementById("announcer"), h("p", text));
}

export function debounce(action, delayMs, signal) {
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));
  return () => {
    clearTimeout(timer);
    if (!signal.aborted) timer = setTimeout(action, delayMs);
  };
}
