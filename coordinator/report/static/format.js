// Numbers, times and codes as people read them.

const integers = new Intl.NumberFormat("en");
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const integer = (value) => integers.format(Math.round(value));
export const count = (value, one, many = `${one}s`) => `${integer(value)} ${value === 1 ? one : many}`;
export const moment = (epochSeconds) => moments.format(epochSeconds * 1000);

/** The time of day first, and the date only if that is not today's. */
export function clock(epochSeconds) {
  const date = new Date(epochSeconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleTimeString() + (isToday ? "" : `, ${date.toLocaleDateString()}`);
}

export const ratio = (part, whole) => (whole ? part / whole : 0);
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return share === 0 || share >= 0.9995 ? `${Math.round(share * 100)}%` : `${(share * 100).toFixed(1)}%`;
}

/** The difference of two shares, in percentage points. */
export function points(difference) {
  const size = Math.abs(difference * 100).toFixed(1);
  return `${size === "0.0" ? "" : difference > 0 ? "+" : "−"}${size} pts`;
}

export function seconds(value) {
  if (value === 0) return "0 s";
  if (value < 0.9995) return `${Number((value * 1000).toPrecision(3))} ms`;
  if (value < 600) return `${value.toFixed(value < 10 ? 2 : 1)} s`;
  return value < 36000 ? `${(value / 60).toFixed(1)} min` : `${(value / 3600).toFixed(1)} h`;
}

export const rangeText = ({ from, to }) => `${from} s to ${to < Infinity ? `${to} s` : "the end"}`;

// What the view that is being drawn weighs its rows by: microseconds, or in the memory view bytes.
let isInBytes = false;
export const weighIn = (view) => (isInBytes = view === "memory");
export const micros = (value) => (isInBytes ? bytes(value) : seconds(value / 1e6));
export const timeOr = (ofTime, ofGrowth) => (isInBytes ? ofGrowth : ofTime);

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export function ago(epochSeconds) {
  const minutes = Math.floor((Date.now() / 1000 - epochSeconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : moment(epochSeconds);
}

/** `gil_contention` becomes "GIL contention". */
export function words(code) {
  const text = code.replaceAll("_", " ").replace(/\b(gil|cpu|gpu)\b/g, (word) => word.toUpperCase());
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * A test for "contains what was typed", whatever its case and spaces. Null for an empty search. A number
 * after "#" is whole, so that "#3" does not find "#31".
 */
export function matcher(typed = "") {
  const wanted = typed
    .trim()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
    .replace(/\s+/g, " +");
  const pattern = new RegExp(wanted.replace(/#\d+/g, "$&(?!\\d)"), "i");
  return wanted ? (text) => pattern.test(text) : null;
}
