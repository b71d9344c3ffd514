// The server's routes. All addresses are relative, so the page works under any prefix.

import { redraw } from "./redraw.js";

/** What `api/session` said, and whether the server now wants a login. */
export const session = { needsLogin: false };

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.passing = status === 0 || status >= 500;
  }
}

async function call(method, path, body) {
  const json = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { method, cache: "no-store", ...json }).catch(() => {
    throw new ApiError("The profiler does not answer. Check that it runs and that you can reach it.", 0);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && (answer || method === "DELETE")) return answer;
  if (response.status === 401 || answer?.error === "unauthorized") {
    session.needsLogin = true;
    redraw();
  }
  const message = answer?.message ?? `The server's answer (status ${response.status}) is not the profiler's.`;
  throw new ApiError(message, response.status);
}

const get = (path) => call("GET", path);
const profilePath = (id) => `profiles/${encodeURIComponent(id)}`;

// Ray's dashboard passes on nothing but GET, so each action has a GET form too.
function act(method, path, getPath, fields) {
  if (!session.through_dashboard) return call(method, path, fields);
  return get(fields ? `${getPath}?${new URLSearchParams(fields)}` : getPath);
}

export const api = {
  async openSession() {
    return Object.assign(session, await get("session"), { needsLogin: false });
  },
  async logIn(proof) {
    await call("POST", "login", proof);
    session.needsLogin = false;
  },
  targets: () => get("targets"),
  profiles: async () => (await get("profiles")).profiles,
  status: (id) => get(profilePath(id)),
  data: (id) => get(`${profilePath(id)}/data`),
  exportUrl: (id, format) => `api/${profilePath(id)}/export?format=${format}`,
  start: (fields) => act("POST", "profiles", "start", fields),
  stop: (id) => act("DELETE", profilePath(id), `${profilePath(id)}/stop`),
  dump: (fields) => act("POST", "dump", "dump", fields),
};
