// Dumps by their ids. A moment cannot be had again, so Back, a reload and a copied address must find the same.

import { change, state } from "./address.js";
import { api } from "./api.js";
import { resource } from "./resources.js";

let latest = null;

export function dumpSource() {
  const { taken: id } = state;
  if (id) return id === latest?.id ? { value: latest } : resource(`dump ${id}`, () => api.earlierDump(id));
  const given = ["task_id", "executor"].filter((key) => state[key]);
  const target = Object.fromEntries(given.map((key) => [key, state[key]]));
  const source = resource(`dump ${JSON.stringify(target)}`, async () => {
    latest = await api.dump(target);
    if (!source.dropped) change({ taken: latest.id }, { replace: true });
    return latest;
  });
  return source;
}
