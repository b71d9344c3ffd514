// Small pieces that several screens share.

import { change, state } from "./address.js";
import { complaint } from "./api.js";
import { h } from "./dom.js";
import { percent, ratio } from "./format.js";

export const badge = (text, tone = "") => h("span.badge", { class: tone }, text);
export const button = (text, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, text);
export const muted = (...children) => h("span.muted", children);

/** A sentence in which `this` is code. */
export function sentence(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));
}

export function card(title, extra, ...children) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), extra), children);
}

export function empty(title, ...explanation) {
  return h("div.empty", h("h2", title), h("p", explanation));
}

export function loading(text) {
  return h("div.empty", { role: "status" }, h("span.spinner"), h("p", text));
}

export function alertBar(message) {
  return Boolean(message) && h("p.notice.bad", { role: "alert" }, sentence(message));
}

/** A resource's content, or its loading or error state. Content outlives a failed refresh. */
export function whenLoaded(source, subject, content) {
  const failure = source.error && complaint(source.error);
  if (source.value) return h("div.stack", alertBar(failure), content(source.value));
  if (!failure) return loading(`Loading ${subject}…`);
  return h(
    "div.empty",
    { role: "alert" },
    h("h2", `Could not load ${subject}`),
    h("p", sentence(failure)),
    button("Try again", source.reload),
  );
}

export function meter(share, color = "var(--bar)") {
  return h("span.meter", h("span", { style: `width:${share * 100}%;background:${color}` }));
}

/** Parts of `{label, value, color}` side by side, on a scale where `whole` fills the bar. */
export function stackedBar(parts, whole, describe = (value) => percent(ratio(value, whole))) {
  const present = parts.filter((part) => part.value > 0);
  const text = (part) => `${part.label} ${describe(part.value)}`;
  const piece = (part) =>
    h("span", {
      title: text(part),
      style: `width:${ratio(part.value, whole) * 100}%;background:${part.color}`,
    });
  const label = present.map(text).join(", ") || "none";
  return h("span.meter.stacked", { role: "img", "aria-label": label }, present.map(piece));
}

export const swatch = (color) => h("span.swatch", { style: `background:${color}` });

export function legend(entries) {
  return h(
    "span.legend",
    entries.map(({ label, color }) => h("span", swatch(color), label)),
  );
}

export function checkbox(label, checked, onchange, title) {
  const input = h("input", {
    type: "checkbox",
    checked,
    onchange: (event) => onchange(event.target.checked),
  });
  return h("label.check", { title }, input, label);
}

/** `options` are pairs of a value and its text. */
export function select(label, value, options, onchange) {
  const choices = options.map(([each, text]) => h("option", { value: each }, text));
  const props = { "aria-label": label, value, onchange: (event) => onchange(event.target.value) };
  return h("label.field", muted(label), h("select", props, choices));
}

export function searchBox(label, onEnter) {
  return h("input.search", {
    type: "search",
    placeholder: `${label}  ( / )`,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
    value: state.search ?? "",
    onkeydown: (event) => void (event.key === "Enter" && onEnter?.()),
    oninput: (event) => change({ search: event.target.value }, { gesture: "search" }),
  });
}

/** A limit on what is shown, with the button that lifts it. */
export function chip(text, changes) {
  const props = { class: "chip", "aria-label": `Clear: ${text}`, title: "Clear" };
  return button([h("span.clip", text), "×"], () => change(changes), props);
}
