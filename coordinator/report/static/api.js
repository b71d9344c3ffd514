// The server's routes. All addresses are relative, so the page works under any prefix.

import { pairs } from "./address.js";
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

async function send(method, path, body) {
  const json = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { method, cache: "no-store", ...json }).catch(() => {
    throw new ApiError("The profiler does not answer. Check that it runs and that you can reach it.", 0);
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  if (response.status === 401 || answer?.error === "unauthorized") {
    session.needsLogin = true;
    redraw();
  }
  throw answer?.message ? new ApiError(answer.message, response.status) : notOurs(response);
}

const notOurs = ({ status }) =>
  new ApiError(`The server's answer (status ${status}) is not the profiler's.`, status);

async function call(method, path, body) {
  const response = await send(method, path, body);
  const answer = await response.json().catch(() => null);
  if (answer || method === "DELETE") return answer;
  throw notOurs(response);
}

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
    return Object.assign(session, await get("session"), { needsLogin: false });
  },
  async logIn(proof) {
    await call("POST", "login", proof);
    session.needsLogin = false;
  },
  targets: () => get("targets"),
  profiles: async () => (await get("profiles")).profiles,
  status: (id) => get(profilePath(id)),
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
  stop: (id) => act("DELETE", profilePath(id), `${profilePath(id)}/stop`),
  dump: (fields) => act("POST", "dump", "dump", fields),
};
