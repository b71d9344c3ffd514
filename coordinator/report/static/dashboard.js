// Ids, as links to their pages on Ray's dashboard where there is one.

import { session } from "./api.js";
import { h } from "./dom.js";

export const dashboardUrl = () => (session.through_dashboard ? "../" : session.dashboard_url);

function idLink(kind, id, path, text = id.slice(0, 8)) {
  if (!dashboardUrl()) return h("span.id", { title: `${kind} ${id}` }, text);
  const href = `${dashboardUrl()}#/${path.map(encodeURIComponent).join("/")}`;
  const title = `${kind} ${id} on Ray's dashboard`;
  return h("a.id", { href, title, target: "_blank", rel: "noreferrer" }, text);
}

export const jobLink = (id) => idLink("Job", id, ["jobs", id]);
export const actorLink = (id) => idLink("Actor", id, ["actors", id]);
export const nodeLink = (id, text) => idLink("Node", id, ["cluster", "nodes", id], text);
export const taskLink = (id, jobId) => idLink("Task", id, ["jobs", jobId, "tasks", id]);

/** The actor if there is one, else the task. */
export function workLink({ actor_id, task_id }, jobId) {
  if (actor_id) return actorLink(actor_id);
  return Boolean(task_id) && taskLink(task_id, jobId);
}

/** Node id -> a short name. Nodes may share a host, and then its name does not tell them apart. */
export function nodeNamer(nodes) {
  const onHost = new Map();
  for (const { hostname } of nodes) onHost.set(hostname, (onHost.get(hostname) ?? 0) + 1);
  const named = nodes.filter(({ hostname }) => hostname && onHost.get(hostname) === 1);
  const names = new Map(named.map((node) => [node.node_id, node.hostname]));
  return (id) => names.get(id) ?? id.slice(0, 8);
}
