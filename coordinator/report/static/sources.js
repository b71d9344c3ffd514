// Where profiles come from: the server, or the exported file that this page is.

import { isOn } from "./address.js";
import { api } from "./api.js";
import { readProfile } from "./profile.js";
import { resource } from "./resources.js";

const SAMPLING_REFRESH_MILLISECONDS = 500;
const LIST_REFRESH_MILLISECONDS = 3000;

const LOST =
  "The coordinator was restarted while this was being sampled. The job is not affected. " +
  "The samples that had reached this page stay until you leave it. Take a new profile under Running now.";

const embedded = (name) => document.getElementById(`embedded-${name}`);

export const isExport = Boolean(embedded("profile"));
export const hasEmbeddedBaseline = Boolean(embedded("baseline"));

const embeddedJson = async (name) => JSON.parse(embedded(name).textContent);

/** A resource of `{status, profile}`. The profile is null until there is something to show. */
export function profileSource(id) {
  const whole = isOn("whole");
  const fetchValue = (before) => (isExport ? unpack(id) : download(id, whole, before));
  const refreshAfter = ({ status }) => status.state === "sampling" && SAMPLING_REFRESH_MILLISECONDS;
  return resource(`profile ${id} ${whole}`, fetchValue, refreshAfter);
}

/** Which vertices and frames of the baseline are the profile's. It changes as the profile grows. */
export function pairingSource({ id, state }, baseline) {
  const fetchValue = () => (isExport ? embeddedJson("pairing") : api.pairing(id, baseline));
  const refreshAfter = () => state === "sampling" && SAMPLING_REFRESH_MILLISECONDS;
  return resource(`pairing ${id} ${baseline} ${state}`, fetchValue, refreshAfter);
}

export function profileList({ fresh = false } = {}) {
  return resource(`profiles ${fresh}`, api.profiles, () => fresh && LIST_REFRESH_MILLISECONDS);
}

async function unpack(name) {
  const profile = await readProfile(await embeddedJson(name));
  const { id, title, started, seconds, interval, samples } = profile;
  return { status: { id, title, started, seconds, interval, samples, state: "done" }, profile };
}

async function download(id, whole, before) {
  // The status first: data that is fetched after "done" is final.
  const status = await api.status(id).catch((error) => {
    if (error.code !== "not_found" || before?.status.state !== "sampling") throw error;
    return { ...before.status, state: "failed", message: LOST };
  });
  if (status.state === "failed") return { status, profile: before?.profile ?? null };
  const same = before?.status.samples === status.samples && before.status.state === status.state;
  if (same) return { status, profile: before.profile };
  if (status.state !== "done" && !status.samples) return { status, profile: null };
  return { status, profile: await readProfile(await api.data(id, { pruned: whole ? null : 1 })) };
}
