// The dumps that this page has taken. A moment cannot be had again, so Back and Forward must find each one.

import { change, state } from "./address.js";
import { api } from "./api.js";
import { resource } from "./resources.js";

const MOST_KEPT = 20;
const kept = new Map();

export function dumpSource() {
  const dump = kept.get(state.taken);
  if (dump) return { value: dump };
  const given = ["task_id", "executor"].filter((key) => state[key]);
  const target = Object.fromEntries(given.map((key) => [key, state[key]]));
  const source = resource(`dump ${JSON.stringify(target)}`, async () => {
    const taken = await api.dump(target);
    const name = taken.taken.toFixed(3);
    kept.set(name, taken);
    if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
    if (!source.dropped) change({ taken: name }, { replace: true });
    return taken;
  });
  return source;
}
