// What runs now, by job, vertex and node, beside the earlier profiles.

import { api } from "./api.js";
import { jobLink, nodeLink, nodeNamer, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { count, integer, ratio, sum, words } from "./format.js";
import { historyCard } from "./history.js";
import { redraw } from "./redraw.js";
import { resource } from "./resources.js";
import { profileButton, startNotices, startOptions, targetActions } from "./starting.js";
import { table } from "./table.js";
import { badge, button, card, empty, meter, muted, sentence, whenLoaded } from "./widgets.js";

const REFRESH_MILLISECONDS = 3000;
const expanded = new Set();

export function homeScreen() {
  const targets = resource("targets", api.targets, () => REFRESH_MILLISECONDS);
  return [
    h(
      "div.heading",
      h("div.grow", h("h1", "Running now"), h("p.muted", targets.value ? summary(targets.value) : "\u00a0")),
      startOptions(),
      profileButton("the cluster", {}, "Profile the cluster", "primary"),
    ),
    startNotices(),
    h("div.home", whenLoaded(targets, "what runs now", running), historyCard()),
  ];
}

function summary({ jobs, nodes, pending, complete }) {
  const tasks = `${complete ? "" : "At least "}${count(
    sum(nodes, (node) => node.running),
    "task",
  )} running`;
  const places = `${count(jobs.length, "job")} on ${count(nodes.length, "node")}`;
  return `${tasks}, ${integer(pending)} pending · ${places}`;
}

function running({ jobs, nodes, missing }) {
  const nodeName = nodeNamer(nodes);
  const advice = ["Start a job and it will appear here. To try one, run ", h("code", "rayflame demo"), "."];
  return [
    missing.length > 0 && h("p.notice.warn", sentence(missing.join(" "))),
    jobs.length + missing.length === 0 && h("div.card", empty("Nothing is running", advice)),
    jobs.map((job) => jobCard(job, nodeName)),
    nodesCard(nodes),
  ];
}

function jobCard(job, nodeName) {
  const rows = job.vertices.flatMap((vertex) => {
    const id = JSON.stringify([job.job_id, vertex.kind, vertex.name]);
    const subtasks = expanded.has(id) ? vertex.subtasks : [];
    return [vertexRow(id, vertex, nodeName), subtasks.map((each) => subtaskRow(each, job, nodeName))];
  });
  const titles = [
    h("th.wide", "Vertex"),
    h("th.aside", "Kind"),
    h("th.number.aside", "Running"),
    h("th.number.aside", "Pending"),
  ];
  const head = h("thead", h("tr", titles, h("th.aside", "Nodes"), h("th", h("span.unseen", "Actions"))));
  return h(
    "section.card",
    { "aria-label": `Job ${job.job_id}` },
    h(
      "header",
      h("h2", "Job ", jobLink(job.job_id)),
      Boolean(job.submission_id) && h("span.clip", { title: "Its submission id" }, job.submission_id),
      h("code.muted.clip.grow", { title: job.entrypoint }, job.entrypoint),
      profileButton(`job ${job.job_id}`, { job_id: job.job_id }, "Profile job", ""),
    ),
    rows.length ? h("div.table", h("table", head, h("tbody", rows))) : h("p.note", "Only its driver runs."),
  );
}

const tally = (value, isCut) => (value || isCut ? integer(value) + (isCut ? "+" : "") : muted("0"));

function vertexRow(id, vertex, nodeName) {
  const toggle = () => {
    if (!expanded.delete(id)) expanded.add(id);
    redraw();
  };
  const props = { class: "disclosure", "aria-expanded": expanded.has(id), disabled: !vertex.subtasks.length };
  const nodes = [...new Set(vertex.subtasks.map((subtask) => subtask.node_id).filter(Boolean))];
  // The key keeps a click from landing on another vertex when the list changes under the pointer.
  return h(
    "tr",
    { key: id },
    h("td.wide", button(vertex.name, toggle, props)),
    h("td.aside", badge(words(vertex.kind))),
    h("td.number.aside", tally(vertex.running, vertex.running_is_cut)),
    h("td.number.aside", tally(vertex.pending, vertex.pending_is_cut)),
    h("td.muted.aside", nodes.length === 1 ? nodeName(nodes[0]) : count(nodes.length, "node")),
    h("td.number", Boolean(vertex.target) && targetActions(vertex.name, { task_id: vertex.target })),
  );
}

function subtaskRow(subtask, job, nodeName) {
  const target = subtask.actor_id ? { executor: subtask.actor_id } : { task_id: subtask.task_id };
  const id = subtask.actor_id ?? subtask.task_id;
  return h(
    "tr.nested",
    { key: id },
    h("td.wide", subtask.label),
    h("td.aside", workLink(subtask, job.job_id)),
    h("td.number.muted.aside", { colspan: 2 }, Boolean(subtask.pid) && `pid ${subtask.pid}`),
    h("td.aside", Boolean(subtask.node_id) && nodeLink(subtask.node_id, nodeName(subtask.node_id))),
    h("td.number", Boolean(id) && targetActions(`${subtask.label} ${id.slice(0, 8)}`, target)),
  );
}

function nodesCard(nodes) {
  const most = Math.max(...nodes.map((node) => node.running));
  const actions = (node) => targetActions(`node ${node.node_id.slice(0, 8)}`, { executor: node.node_id });
  const columns = [
    { title: "Host", class: "wide", cell: (node) => [node.hostname, " ", node.head && badge("Head")] },
    { title: "Node", class: "aside", cell: (node) => nodeLink(node.node_id) },
    { title: "Address", class: "muted aside", cell: (node) => node.address },
    {
      title: "Running",
      class: "number aside",
      key: "running",
      value: (node) => node.running,
      cell: (node) => [integer(node.running), meter(ratio(node.running, most))],
    },
    { title: "", class: "number", cell: actions },
  ];
  return card("Nodes", null, table("Nodes of the cluster", nodes, columns));
}
