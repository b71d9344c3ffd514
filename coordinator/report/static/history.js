// The list of earlier profiles.

import { link } from "./address.js";
import { session } from "./api.js";
import { h } from "./dom.js";
import { ago, count, moment, seconds } from "./format.js";
import { profileList } from "./sources.js";
import { paged } from "./table.js";
import { badge, card, empty, whenLoaded } from "./widgets.js";

export function historyCard() {
  return card("Profiles", null, whenLoaded(profileList({ fresh: true }), "the profiles", list));
}

function list(profiles) {
  if (!profiles.length) return empty("No profiles yet", "Those that you take are kept here.");
  const [entries, footer] = paged("history", profiles, entry, 12);
  return h("div", h("ul.history", entries), footer);
}

export function stateBadge({ state }) {
  return { sampling: !session.isDown && badge("Sampling", "live"), failed: badge("Failed", "bad") }[state];
}

function entry(status) {
  const size = `${seconds(status.seconds)} · ${count(status.samples, "sample")}`;
  const when = h("span.muted", { title: moment(status.started) }, ago(status.started));
  const detail = h("span.muted.clip", status.state === "failed" ? status.message : size);
  const title = h("strong.clip", { title: status.title }, status.title);
  const lines = [h("span.spread", title, stateBadge(status)), h("span.spread", detail, when)];
  return h("li", { key: status.id }, link({ profile: status.id }, {}, lines));
}
