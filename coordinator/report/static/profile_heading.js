// A profile's title, its progress while it is sampled, and its exports.

import { api } from "./api.js";
import { h } from "./dom.js";
import { exportFailure, exportMenu } from "./export_menu.js";
import { count, moment, ratio, seconds } from "./format.js";
import { stateBadge } from "./history.js";
import { redraw } from "./redraw.js";
import { isExport } from "./sources.js";
import { alertBar, button } from "./widgets.js";

let stopFailure = null;

export function profileHeading(status, profile) {
  const sampling = status.state === "sampling";
  const facts = [
    moment(status.started),
    seconds(status.seconds) + (sampling && status.window ? ` of ${seconds(status.window)}` : ""),
    `${count(status.samples, "sample")}, every ${seconds(status.interval)}`,
    profile && count(profile.nodes.length, "node"),
  ];
  return [
    h(
      "div.heading",
      h(
        "div.grow",
        h("div.named", h("h1.clip", { title: status.title }, status.title), stateBadge(status)),
        h("p.muted", facts.filter(Boolean).join(" · ")),
      ),
      sampling && Boolean(status.window) && progress(Math.min(1, ratio(status.seconds, status.window))),
      sampling && button("Stop", () => stop(status.id), { title: "End now, and keep the samples" }),
      !isExport && Boolean(profile) && exportMenu(status.id, profile),
    ),
    alertBar(sampling && stopFailure?.id === status.id && stopFailure.message),
    exportFailure(),
  ];
}

function progress(share) {
  const props = { role: "progressbar", "aria-label": "Sampling", "aria-valuenow": Math.round(share * 100) };
  return h("span.meter.progress", props, h("span", { style: `width:${share * 100}%` }));
}

async function stop(id) {
  stopFailure = await api.stop(id).then(
    () => null,
    ({ message }) => ({ id, message }),
  );
  redraw();
}
