// Data that takes time to come. A screen asks for it on every drawing, and it is kept, and kept fresh,
// for as long as some screen does.

import { redraw } from "./redraw.js";

const RETRY_MILLISECONDS = 2000;
const REST_PER_EFFORT = 3;
const LONGEST_REST_MILLISECONDS = 15_000;
const resources = new Map();

class Resource {
  value = null;
  error = null;
  loading = false;
  wanted = true;

  constructor(fetchValue, refreshAfter) {
    Object.assign(this, { fetchValue, refreshAfter });
  }

  async load() {
    if (this.loading) return;
    clearTimeout(this.timer);
    this.loading = true;
    const began = performance.now();
    try {
      this.value = await this.fetchValue(this.value);
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.loading = false;
    if ((this.refreshAfter || this.error?.isOutage) && !this.dropped) {
      const delay = this.error ? this.error.passing && RETRY_MILLISECONDS : this.refreshAfter(this.value);
      // What is slow to get is asked for less often, so that a page never keeps the coordinator busy.
      if (delay)
        this.refreshIn(
          Math.max(delay, Math.min(REST_PER_EFFORT * (performance.now() - began), LONGEST_REST_MILLISECONDS)),
        );
    }
    redraw();
  }

  // A hidden tab must not keep the cluster busy.
  refreshIn(delay) {
    this.timer = setTimeout(() => (document.hidden ? this.refreshIn(delay) : this.load()), delay);
  }

  reload = () => {
    this.load();
    redraw();
  };
}

/** `fetchValue` gets the previous value. `refreshAfter(value)` gives milliseconds, or nothing to stop. */
export function resource(key, fetchValue, refreshAfter = null) {
  if (!resources.has(key)) {
    resources.set(key, new Resource(fetchValue, refreshAfter));
    resources.get(key).load();
  }
  return Object.assign(resources.get(key), { wanted: true });
}

export function dropUnwanted() {
  for (const [key, each] of resources) {
    if (!each.wanted) {
      clearTimeout(each.timer);
      each.dropped = true;
      resources.delete(key);
    }
    each.wanted = false;
  }
}
