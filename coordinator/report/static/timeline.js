// Samples over the window, a column per time bucket. Drag or use the arrow keys to select a range.

import { change } from "./address.js";
import { h } from "./dom.js";
import { micros, rangeText, timeOr } from "./format.js";
import { memo } from "./redraw.js";
import { atAnyTime, eachRow, hasRange } from "./weights.js";
import { chip, legend } from "./widgets.js";

const RUNNING = { label: "On CPU", color: "var(--running)" };
const WAITING = { label: "Off CPU", color: "var(--waiting)" };
const UNKNOWN = { label: "State unknown", color: "var(--muted)" };

let drag = null; // `{anchor}`, the column where it began

const columnsOf = memo((profile, tracks, filter, window) => {
  const isIn = (bits, [mask, wanted]) => (bits & mask) === wanted;
  const { full, on_cpu: onCpu, off_cpu: offCpu } = profile.views;
  const columns = [];
  const reach = (length) => {
    while (columns.length < length) columns.push({ running: 0, unknown: 0, total: 0 });
  };
  // A window overruns by a moment, which should not cost an empty column.
  reach(Math.max(1, Math.round(window / profile.bucket_seconds)));
  eachRow(profile, tracks, atAnyTime(filter), (_, time, __, bits, slot) => {
    const at = Math.floor((slot * profile.slot_seconds) / profile.bucket_seconds);
    reach(at + 1);
    columns[at].total += time;
    if (isIn(bits, onCpu)) columns[at].running += time;
    else if (isIn(bits, full) && !isIn(bits, offCpu)) columns[at].unknown += time;
  });
  return columns;
});

export function timeline({ profile, scope, filter }, window) {
  const columns = columnsOf(profile, scope.tracks, filter, window);
  const step = profile.bucket_seconds;
  const clamp = (at) => Math.max(0, Math.min(columns.length - 1, at));
  const first = clamp(Math.floor(filter.from / step));
  const last = clamp(Math.ceil(filter.to / step) - 1);
  const whole = first === 0 && last === columns.length - 1;
  const states = [RUNNING, WAITING, ...(columns.some((column) => column.unknown) ? [UNKNOWN] : [])];
  const kinds = timeOr(states, [{ ...RUNNING, label: "Growth that stayed" }]);
  const tallest = Math.max(1, ...columns.map((column) => column.total));

  function selectRange(one, other, gesture = "range") {
    const [from, to] = [Math.min(clamp(one), clamp(other)), Math.max(clamp(one), clamp(other)) + 1];
    const all = to - from === columns.length;
    change(all ? { from: null, to: null } : { from: from * step, to: to * step }, { gesture });
  }

  function columnAt(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    return Math.floor(((event.clientX - left) / width) * columns.length);
  }

  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.altKey || event.metaKey || (!move && event.key !== "Escape")) return;
    event.preventDefault();
    if (!move) selectRange(0, columns.length);
    else if (event.shiftKey) selectRange(first, Math.max(first, last + move));
    else if (whole) selectRange(move > 0 ? first : last, move > 0 ? first : last);
    else if (first + move >= 0 && last + move < columns.length) selectRange(first + move, last + move);
  }

  const textOf = (one, other) => rangeText({ from: one * step, to: (other + 1) * step });
  const column = ({ running, unknown, total }, at) => {
    const part = (time, { color }) =>
      h("span", { style: `height:${(time / tallest) * 100}%;background:${color}` });
    const known = unknown < total || !total ? `, of which ${micros(running)} on CPU` : "";
    const title = `${textOf(at, at)}: ${micros(total)}${timeOr(known, "")}`;
    const props = { title, class: (at < first || at > last) && "outside" };
    const parts = [part(total - running - unknown, WAITING), part(running, RUNNING)];
    return h("span", props, unknown > 0 && part(unknown, UNKNOWN), parts);
  };
  const props = {
    tabindex: 0,
    role: "slider",
    "aria-label": "Time range. Arrow keys move it, Shift resizes it, Escape clears it",
    "aria-valuemin": 0,
    "aria-valuemax": columns.length * step,
    "aria-valuenow": first * step,
    "aria-valuetext": textOf(first, last),
    onkeydown,
    onpointerdown(event) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      drag = { anchor: columnAt(event) };
      selectRange(drag.anchor, drag.anchor, drag);
    },
    onpointermove(event) {
      if (event.currentTarget.hasPointerCapture(event.pointerId))
        selectRange(drag.anchor, columnAt(event), drag);
    },
  };
  return h(
    "div.timeline",
    h("div.columns", props, columns.map(column)),
    h(
      "div.spread.small",
      h("span", "0 s"),
      hasRange(filter)
        ? chip(rangeText(filter), { from: null, to: null })
        : h("span.legend", legend(kinds), "Drag to select a range"),
      h("span", `${columns.length * step} s`),
    ),
  );
}
