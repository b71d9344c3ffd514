// Screens describe the whole page with `h`, and `patch` changes the document to match. Elements stay in
// place, so focus, scrolling and half-done clicks survive a refresh. Strings only ever become text nodes.

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

const LIVE_PROPERTIES = ["value", "checked"];
const SVG_TAGS = ["svg", "path"];
const descriptions = new WeakMap();

/**
 * `h("a.button", {href}, "text")`. Two props are special: an element is made anew when its `key`
 * changes, and `owner(element)` takes charge of its children.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, children.flat(Infinity));
}

export function patch(parent, children) {
  children.forEach((child, at) => patchChild(parent, parent.childNodes[at], child));
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function patchChild(parent, old, wanted) {
  const place = (node) => (old ? old.replaceWith(node) : parent.append(node));
  if (!(wanted instanceof Description)) {
    // What is left out holds its place as empty text, so that its siblings do not move.
    const text = wanted === false ? "" : String(wanted ?? "");
    if (!(old instanceof Text)) place(new Text(text));
    else if (old.data !== text) old.data = text;
    return;
  }
  const before = old && descriptions.get(old);
  const reused = before?.tag === wanted.tag && before.props.key === wanted.props.key;
  const element = reused ? old : create(wanted.tag);
  if (!reused) place(element);
  descriptions.set(element, wanted);
  setProps(element, reused ? before.props : {}, wanted.props);
  if (wanted.props.owner) wanted.props.owner(element);
  else patch(element, wanted.children);
  // Last, because a select can take a value only once it has the option.
  for (const name of LIVE_PROPERTIES) {
    if (name in wanted.props && element[name] !== wanted.props[name]) element[name] = wanted.props[name];
  }
}

function create(tag) {
  return SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

function setProps(element, before, props) {
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (value === before[name] || name === "key" || name === "owner") continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}
