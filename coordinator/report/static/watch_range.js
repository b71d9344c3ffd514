// The range that is chosen on the timeline, the one that it is compared with, and the way to their profiles.

import { change, go, state } from "./address.js";
import { api } from "./api.js";
import { h } from "./dom.js";
import { clock, seconds } from "./format.js";
import { actionButton } from "./starting.js";
import { button, chip, muted } from "./widgets.js";

const LATEST_EPOCH = 1e11; // a date much beyond it cannot be shown

function rangeIn(name, prefix) {
  const [since, until] = ["since", "until"].map((key) => Number(state[prefix + key]));
  const isValid = since > 0 && since < until && until < LATEST_EPOCH;
  return isValid && { name, since, until, job: state[`${prefix}job`] };
}

const chosen = () => rangeIn("chosen", "");
const baseline = () => rangeIn("baseline", "base_");

export const chosenRanges = () => [baseline(), chosen()].filter(Boolean);

export function rangeBar() {
  const [range, before] = [chosen(), baseline()];
  const pin = () => {
    const { since, until, job } = range;
    change({ base_since: since, base_until: until, base_job: job, since: null, until: null });
  };
  const unpin = { base_since: null, base_until: null, base_job: null };
  const hint =
    state.since && state.until
      ? "The range must end after it begins."
      : `Drag over a job to choose ${before ? "the range to compare with the baseline" : "a range"}.`;
  const open = () => openProfiles(range, before);
  return h(
    "div.toolbar.range-bar",
    timeField("From", "since"),
    timeField("To", "until"),
    range && Boolean(range.job) && chip(`Only job ${range.job}`, { job: null }),
    before && chip(`Baseline: ${seconds(before.until - before.since)} from ${clock(before.since)}`, unpin),
    h("span.grow"),
    range
      ? [
          !before && button("Compare with another range", pin),
          actionButton(
            before ? "Compare the two" : `Profile these ${seconds(range.until - range.since)}`,
            open,
            {
              class: "primary",
            },
          ),
        ]
      : muted(hint),
  );
}

async function openProfiles(...ranges) {
  const lookBack = ({ since, until, job }) => api.lookBack({ since, until, target: job });
  const [profile, against] = await Promise.all(ranges.filter(Boolean).map(lookBack));
  go({ profile: profile.id, against: against?.id });
}

/** For the keyboard, and for a minute in a week. */
function timeField(label, key) {
  const date = new Date(state[key] * 1000);
  const local = new Date(date - date.getTimezoneOffset() * 60_000);
  // The field is written only when the address has another time, or typing in it would be undone.
  const owner = (input) => {
    if (input.dataset.time === (state[key] ?? "")) return;
    input.dataset.time = state[key] ?? "";
    input.valueAsNumber = state[key] ? local.getTime() : NaN;
  };
  const onchange = ({ target }) => {
    target.dataset.time = new Date(target.value) / 1000 || "";
    change({ [key]: target.dataset.time }, { gesture: key });
  };
  return h("label.field", muted(label), h("input", { type: "datetime-local", step: 1, owner, onchange }));
}
