// What watching has noticed, the open ones first.

import { link } from "./address.js";
import { h } from "./dom.js";
import { firstFew } from "./findings.js";
import { clock, seconds, words } from "./format.js";
import { badge, sentence } from "./widgets.js";

export const incidentTone = ({ ended }) => (ended ? "warn" : "bad");

/** A link to the profile that was kept with it, if one was. */
export function incidentLink({ profile_id: profile }, props, ...children) {
  return profile ? link({ profile }, props, children) : h("div", props, children);
}

export function incidentList(incidents) {
  const ordered = incidents.toSorted((a, b) => Boolean(a.ended) - Boolean(b.ended));
  return incidents.length > 0 && firstFew("Incidents", ordered, row, h("h2", "Incidents"));
}

function row(incident) {
  const { kind, started, ended, job_id: job, message, profile_id: profile } = incident;
  const extent = !ended ? ", and still open" : ended > started ? `, for ${seconds(ended - started)}` : "";
  return incidentLink(
    incident,
    { class: "lead" },
    h("span", badge(words(kind), incidentTone(incident))),
    h("span", sentence(message), h("p.muted.small", `Job ${job} · ${clock(started)}${extent}`)),
    Boolean(profile) && h("span.muted", { "aria-hidden": true }, "→"),
  );
}
