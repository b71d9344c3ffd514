// Where profiles come from: the server, or the exported file that this page is.

import { api } from "./api.js";
import { readProfile } from "./profile.js";
import { resource } from "./resources.js";

const SAMPLING_REFRESH_MILLISECONDS = 500;
const LIST_REFRESH_MILLISECONDS = 3000;

const embedded = (name) => document.getElementById(`embedded-${name}`);

export const isExport = Boolean(embedded("profile"));
export const hasEmbeddedBaseline = Boolean(embedded("baseline"));

/** A resource of `{status, profile}`. The profile is null until there is something to show. */
export function profileSource(id) {
  const refreshAfter = ({ status }) => status.state === "sampling" && SAMPLING_REFRESH_MILLISECONDS;
  return resource(`profile ${id}`, (before) => (isExport ? unpack(id) : download(id, before)), refreshAfter);
}

export function profileList({ fresh = false } = {}) {
  return resource(`profiles ${fresh}`, api.profiles, () => fresh && LIST_REFRESH_MILLISECONDS);
}

async function unpack(name) {
  const profile = await readProfile(JSON.parse(embedded(name).textContent));
  const { id, title, started, seconds, interval, samples } = profile;
  return { status: { id, title, started, seconds, interval, samples, state: "done" }, profile };
}

async function download(id, before) {
  // The status first: data that is fetched after "done" is final.
  const status = await api.status(id);
  const same = before?.status.samples === status.samples && before.status.state === status.state;
  if (same) return { status, profile: before.profile };
  if (status.state !== "done" && !status.samples) return { status, profile: null };
  return { status, profile: await readProfile(await api.data(id)) };
}
