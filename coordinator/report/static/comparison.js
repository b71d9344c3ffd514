// Chooses what the samples are compared with, and says what each side holds.

import { change, state } from "./address.js";
import { h } from "./dom.js";
import { clock, rangeText, seconds } from "./format.js";
import { hasEmbeddedBaseline, isExport, pairingSource, profileList, profileSource } from "./sources.js";
import { hasRange } from "./weights.js";
import { alertBar, select } from "./widgets.js";

/** "rest", another profile's id, or null. */
function comparison() {
  if (!isExport || state.against === "rest") return state.against ?? null;
  return hasEmbeddedBaseline && state.against !== "nothing" ? "baseline" : null;
}

export const baselineId = () => (comparison() === "rest" ? null : comparison());

/** The other profile as `{value: {profile, pairing}, error}`, or null if there is none to compare with. */
export function otherSource(status) {
  if (!baselineId()) return null;
  const [other, pairing] = [profileSource(baselineId()), pairingSource(status, baselineId())];
  const profile = other.value?.profile;
  return {
    value: profile && pairing.value && { profile, pairing: pairing.value },
    error: other.error ?? pairing.error,
  };
}

export function comparisonChoice({ profile, scope: { subtask, vertex } }) {
  const others = isExport ? [] : (profileList().value ?? []);
  const nothing = hasEmbeddedBaseline ? "nothing" : "";
  // Profiles of one job share their title, and a closed list shows only the beginning of a line.
  const label = (other) => [clock(other.started), other.title, seconds(other.seconds), other.id.slice(0, 8)];
  const options = [
    [nothing, "Nothing"],
    subtask && vertex.subtasks.length > 1 && ["rest", "The rest of its vertex"],
    hasEmbeddedBaseline && ["baseline", "The baseline"],
    ...others
      .filter((other) => other.state === "done" && other.id !== profile.id)
      .map((other) => [other.id, label(other).join(" · ")]),
  ].filter(Boolean);
  const chosen = options.some(([value]) => value === comparison()) ? comparison() : nothing;
  const choose = (against) => change({ against, sort: null });
  return options.length > 1 && select("Compare with", chosen, options, choose);
}

export function comparisonNote({ profile, scope, filter, baseline, before }, other) {
  if (other?.error && !other.error.isOutage) return alertBar(`Could not load the baseline. ${other.error.message}`);
  if (other && !other.value) return h("p.notice", { role: "status" }, "Loading the baseline…");
  if (!baseline) return null;
  if (baseline.unpaired)
    return alertBar(`There is nothing to compare with: the baseline has no vertex like ${scope.vertex.key}.`);
  const limits = (side) =>
    (side.nodeIndex === null ? "" : ` on ${profile.nodeName(state.node)}`) +
    (hasRange(side) ? ` from ${rangeText(side)}` : "");
  if (!before)
    return alertBar(
      `There is nothing to compare with: ${baseline.name} has no samples${limits(baseline.filter)}.`,
    );
  return h(
    "p.notice",
    [
      h("strong", scope.name),
      limits(filter),
      " against ",
      h("strong", baseline.name),
      limits(baseline.filter),
    ],
    ". Each side is scaled to 100%, so rates and lengths do not matter.",
  );
}
