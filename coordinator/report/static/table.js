// A sortable table that shows its rows a page at a time. The order is kept in the address.

import { change, state } from "./address.js";
import { h } from "./dom.js";
import { integer } from "./format.js";
import { redraw } from "./redraw.js";
import { button, muted } from "./widgets.js";

const PAGE = 100;
const FOOTER_ROWS = 2; // hiding no more than this would save no room
const limits = new Map();
const collator = new Intl.Collator("en", { numeric: true });

/** The first of `items`, drawn by `draw`, and a footer that offers more. `name` tells lists apart. */
export function paged(name, items, draw, page = PAGE) {
  const allowed = limits.get(name) ?? page;
  const limit = items.length > allowed + FOOTER_ROWS ? allowed : items.length;
  const showMore = () => {
    limits.set(name, limit + page * 4);
    redraw();
  };
  const progress = muted(`${integer(limit)} of ${integer(items.length)}`);
  const footer = items.length > limit && h("div.more", progress, button("Show more", showMore));
  return [items.slice(0, limit).map(draw), footer];
}

/**
 * A column is `{title, cell, class}`, plus `key` and `value` if it can be sorted by. An order is a key,
 * with "-" in front for largest first.
 */
export function table(name, rows, allColumns, defaultOrder) {
  const columns = allColumns.filter(Boolean);
  const columnOf = (order) => columns.find(({ key }) => key && key === order?.replace(/^-/, ""));
  const order = columnOf(state.sort) ? state.sort : defaultOrder;
  const cells = (row) => columns.map((column) => h("td", { class: column.class }, column.cell(row)));
  const ordered = order ? sorted(rows, columnOf(order).value, order.startsWith("-")) : rows;
  const [body, footer] = paged(name, ordered, (row) => h("tr", { class: row.class }, cells(row)));
  const head = h(
    "tr",
    columns.map((column) => heading(column, order)),
  );
  return h("div.table", h("table", { "aria-label": name }, h("thead", head), h("tbody", body)), footer);
}

function sorted(rows, value, descending) {
  const keyed = rows.map((row) => [value(row), row]);
  const compare = typeof keyed[0]?.[0] === "string" ? collator.compare : (a, b) => a - b;
  return keyed.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b))).map(([, row]) => row);
}

function heading({ key, title, hint, firstOrder = `-${key}`, class: kind }, order) {
  const props = { scope: "col", class: kind, title: hint };
  if (!key) return h("th", props, title || h("span.unseen", "Actions"));
  const direction = { [key]: "ascending", [`-${key}`]: "descending" }[order];
  const next = { ascending: `-${key}`, descending: key }[direction] ?? firstOrder;
  return h(
    "th",
    { ...props, "aria-sort": direction },
    button(title, () => change({ sort: next })),
  );
}
