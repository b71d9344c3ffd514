// A profile's title, its progress while it is sampled, and its exports.

import { api, complaint } from "./api.js";
import { h } from "./dom.js";
import { exportFailure, exportMenu } from "./export_menu.js";
import { count, moment, ratio, seconds } from "./format.js";
import { stateBadge } from "./history.js";
import { redraw } from "./redraw.js";
import { isExport } from "./sources.js";
import { joined } from "./starting.js";
import { alertBar, button } from "./widgets.js";

let stopFailure = null;
const left = new Set();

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
      sampling && stopButton(status),
      !isExport && Boolean(profile) && status.state !== "failed" && exportMenu(status.id, profile),
    ),
    sampling && sharingNote(status),
    alertBar(sampling && stopFailure?.id === status.id && stopFailure.message),
    exportFailure(),
  ];
}

function progress(share) {
  const props = { role: "progressbar", "aria-label": "Sampling", "aria-valuenow": Math.round(share * 100) };
  return h("span.meter.progress", props, h("span", { style: `width:${share * 100}%` }));
}

/** Equal requests share one round. Who has asked for it only leaves it, and the last to leave ends it. */
function stopButton({ id, requests }) {
  const isForOthers = !joined.has(id) && (requests > 1 || left.has(id));
  const text = isForOthers ? "Stop for everyone" : "Stop";
  return button(text, () => stop(id), { title: "End now, and keep the samples" });
}

function sharingNote({ id, requests }) {
  const text = left.has(id)
    ? "You have left this profile. It goes on, because someone else has asked for it too."
    : requests > 1 && `${requests} equal requests share this profile.`;
  const hint = joined.has(id) && " If you stop, it goes on for the others.";
  return text && h("p.notice", { role: "status" }, text, hint);
}

async function stop(id) {
  try {
    const { state } = await api.stop(id, { if_alone: joined.has(id) || null });
    if (state === "sampling") left.add(id);
    joined.delete(id);
    stopFailure = null;
  } catch (error) {
    stopFailure = { id, message: complaint(error) };
  }
  redraw();
}
