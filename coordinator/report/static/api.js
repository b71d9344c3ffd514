// The server's routes. All addresses are relative, so the page works under any prefix.

import { pairs } from "./address.js";
import { redraw } from "./redraw.js";

/** What `api/session` said, whether the server now wants a login, and whether it is gone. */
export const session = { needsLogin: false, isDown: false };

class ApiError extends Error {
  constructor(message, status, code) {
    super(message);
    Object.assign(this, { code, isOutage: code === "outage", passing: status === 0 || status >= 500 });
  }
}

async function send(method, path, body) {
  const json = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { method, cache: "no-store", ...json }).catch(() => null);
  if (response?.ok) return response;
  const answer = await response?.json().catch(() => null);
  if (response?.status === 401 || answer?.error === "unauthorized") {
    Object.assign(session, { needsLogin: true, isDown: false });
    redraw();
    throw new ApiError(answer?.message ?? "Your login has ended.", response.status);
  }
  if (answer?.message && answer.error) throw new ApiError(answer.message, response.status, answer.error);
  throw await unanswered(path, response);
}

/** Ray's dashboard or a proxy answers in our place when we are gone, and also when one request takes too long. */
async function unanswered(path, response) {
  const isUp = path !== "session" && (await get("session").then(Boolean, (error) => !error.isOutage));
  if (isUp) {
    const fate = response ? `was answered by something else, with status ${response.status}` : "was cut off";
    return new ApiError(`rayflame runs, but this request ${fate}. A proxy may have given up on it.`, 0);
  }
  session.isDown = true;
  redraw();
  return new ApiError("rayflame does not answer.", 0, "outage");
}

async function call(method, path, body) {
  const response = await send(method, path, body);
  const answer = await response.json().catch(() => null);
  if (answer) return answer;
  throw await unanswered(path, response);
}

/** What to say of an action that failed. Nothing in an outage, which has one notice that ends with it. */
export const complaint = (error) => !error.isOutage && error.message;

const get = (path) => call("GET", path);
const profilePath = (id) => `profiles/${encodeURIComponent(id)}`;
const exportPath = (id, fields) => `${profilePath(id)}/export?${pairs(fields)}`;

// Ray's dashboard passes on nothing but GET, so each action has a GET form too.
function act(method, path, getPath, fields) {
  if (!session.through_dashboard) return call(method, path, fields);
  return get(fields ? `${getPath}?${new URLSearchParams(fields)}` : getPath);
}

export const api = {
  async openSession() {
    return Object.assign(session, await get("session"), { needsLogin: false, isDown: false });
  },
  async logIn(proof) {
    await call("POST", "login", proof);
    session.needsLogin = false;
  },
  targets: () => get("targets"),
  profiles: async () => (await get("profiles")).profiles,
  status: (id) => get(`${profilePath(id)}?details=false`),
  data: (id, fields) => get(`${profilePath(id)}/data?${pairs(fields)}`),
  pairing: (id, baseline) => get(`${profilePath(id)}/pairing?${pairs({ baseline })}`),
  exportUrl: (id, fields) => `api/${exportPath(id, fields)}`,
  async export(id, fields) {
    const response = await send("GET", exportPath(id, fields));
    // Ray's dashboard may not pass the header on.
    const name = response.headers.get("Content-Disposition")?.match(/filename="(.+)"/)?.[1];
    return { name: name ?? `${id}.${fields.format}`, blob: await response.blob() };
  },
  start: (fields) => act("POST", "profiles", "start", fields),
  stop(id, fields) {
    const query = `?${pairs(fields)}`;
    return act("DELETE", profilePath(id) + query, `${profilePath(id)}/stop${query}`);
  },
  dump: (fields) => act("POST", "dump", "dump", fields),
  timeline: (fields) => get(`timeline?${pairs(fields)}`),
  lookBack: (fields) => get(`look_back?${pairs(fields)}`),
  watch: () => act("POST", "watch", "watch/start"),
  unwatch: () => act("DELETE", "watch", "watch/stop"),
  earlierDump: (id) => get(`dumps/${encodeURIComponent(id)}`),
};
