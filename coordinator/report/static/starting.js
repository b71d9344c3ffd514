// The options of the next profile, and the buttons that start one.

import { go, link, state } from "./address.js";
import { api, complaint, session } from "./api.js";
import { h } from "./dom.js";
import { redraw } from "./redraw.js";
import { recall, remember } from "./storage.js";
import { alertBar, button, checkbox, select, sentence } from "./widgets.js";

const WINDOWS = [5, 15, 30, 60].map((value) => [String(value), `${value} s`]);
const INTERVALS = [10, 20, 50, 100, 250].map((value) => [String(value / 1000), `${value} ms`]);
const GET_IS_OFF =
  "This cluster has no token, so a request through Ray's dashboard may not start sampling. " +
  "Use rayflame's own port, or start it with `rayflame serve --allow-get`.";

const recalled = (name, choices) => choices.find(([value]) => value === recall(name))?.[0];

// Native frames pause the job, so they are asked for anew each time.
const options = {
  window: recalled("window", WINDOWS) ?? "5",
  interval: recalled("interval", INTERVALS) ?? "0.05",
  native: false,
};
let starting = null; // the label of the button whose request is on its way
let failure = null;

/** The rounds that this page has asked for, and has not left. */
export const joined = new Set();

export const forbidden = () => session.through_dashboard && !session.get_starts_sampling;

/** A button whose request takes a moment. One is on its way at a time, and `startNotices` has its failure. */
export function actionButton(text, action, { disabled, ...props }) {
  const label = props["aria-label"] ?? text;
  const run = async () => {
    [starting, failure] = [label, null];
    redraw();
    await action().catch((error) => (failure = { message: complaint(error), view: state }));
    starting = null;
    scrollTo(0, 0);
    redraw();
  };
  return button(text, run, {
    ...props,
    "aria-busy": starting === label,
    disabled: disabled || Boolean(starting),
  });
}

async function start(target) {
  const interval = Number(options.interval);
  const max = Math.round(options.window / interval);
  const { id } = await api.start({ ...target, max, interval, ...(options.native && { native: true }) });
  joined.add(id);
  go({ profile: id });
}

export function profileButton(subject, target, text = "Profile", kind = "accent") {
  const props = { class: kind, "aria-label": `Profile ${subject}`, disabled: forbidden() };
  return actionButton(text, () => start(target), { ...props, title: forbidden() && GET_IS_OFF });
}

export function targetActions(subject, target) {
  const dump = link(
    { dump: 1, ...target },
    { class: "button quiet", "aria-label": `Dump ${subject}` },
    "Dump",
  );
  return h("span.actions", dump, profileButton(subject, target));
}

export function startOptions() {
  const set = (name) => (value) => {
    options[name] = value;
    remember(name, value);
    redraw();
  };
  return [
    select("Window", options.window, WINDOWS, set("window")),
    select("Interval", options.interval, INTERVALS, set("interval")),
    checkbox("Native frames", options.native, set("native"), "Pauses each worker briefly for every sample"),
  ];
}

export function startNotices() {
  return [
    forbidden() && h("p.notice", sentence(GET_IS_OFF)),
    alertBar(failure?.view === state && failure.message),
  ];
}
