// Each machine of the selection, and how well it could be sampled.

import { changed, link } from "./address.js";
import { nodeLink } from "./dashboard.js";
import { h } from "./dom.js";
import { bytes, count, integer, percent, ratio, seconds, sum } from "./format.js";
import { gpuTable, memoryOfNode } from "./gauges.js";
import { nodesIn } from "./narrowing.js";
import { table } from "./table.js";
import { empty, legend } from "./widgets.js";

const CPU_KINDS = [
  { key: "user", label: "User", color: "var(--running)" },
  { key: "system", label: "System", color: "var(--system)" },
  { key: "iowait", label: "I/O wait", color: "var(--series-0)" },
  { key: "interrupts", label: "Interrupts", color: "var(--series-2)" },
  { key: "steal", label: "Steal", color: "var(--queued)" },
];

// Under a limit, as in a pod, the machine's figures are mostly those of other pods.
const LIMITED_CPU = { key: "group_cpu", label: "Used of the limit", color: "var(--series-1)" };

const allCpu = (stretch) => sum(CPU_KINDS, ({ key }) => stretch[key]) + stretch.idle;
const capacity = (stretch) => stretch.cpu_limit * stretch.seconds || allCpu(stretch);
const twoLines = (main, aside) => [h("div", main), h("div.muted.small", aside)];

function summarize(node) {
  const total = (value) => sum(node.usage, value);
  const perSecond = (key) =>
    ratio(
      total((each) => each[key]),
      total((each) => each.seconds),
    );
  return {
    ...node,
    busy: ratio(
      total((each) => (each.cpu_limit ? each.group_cpu : allCpu(each) - each.idle - each.iowait)),
      total(capacity),
    ),
    throttled: ratio(
      total((each) => each.throttled_periods),
      total((each) => each.quota_periods),
    ),
    last: node.usage.at(-1),
    memory: Math.max(0, ...node.usage.map((at) => (at.memory_limit ? at.group_memory : at.memory_used))),
    received: perSecond("bytes_received"),
    sent: perSecond("bytes_sent"),
  };
}

export function nodesTab({ profile, scope, filter }) {
  if (!profile.nodes.length) return empty("No node has reported", "Their figures come with their samples.");
  const nodes = nodesIn(profile, scope, filter);
  if (!nodes.length) return empty("No nodes in this selection", "Nothing of it was sampled on any node.");
  const figure = (key, title, value, cell) => {
    return { key, title, value, class: "number", cell: (node) => (node.usage.length ? cell(node) : "–") };
  };
  const columns = [
    {
      key: "name",
      firstOrder: "name",
      title: "Node",
      class: "wide",
      value: (node) => node.hostname,
      cell: name,
    },
    figure("cpu", "CPU", (node) => node.busy, cpu),
    { title: "CPU over time", class: "chart", cell: cpuChart },
    figure("memory", "Peak memory", (node) => node.memory, (node) => memoryOfNode(profile, node)),
    figure("network", "Network", (node) => node.received + node.sent, network),
    {
      key: "rate",
      title: "Sampling",
      hint: "Over the whole window",
      class: "number",
      value: (node) => node.rate,
      cell: sampling,
    },
  ];
  return [
    table("Nodes", nodes.map(summarize), columns, "-cpu"),
    h("div.toolbar.small", h("span.grow"), legend([...new Set(nodes.flatMap(nodeKinds))])),
    gpuTable(profile, nodes),
  ];
}

function name({ node_id: node, hostname }) {
  const view = changed({ node, tab: null, sort: null, zoom: null });
  return twoLines(link(view, { title: "Show this node's samples" }, hostname || "Unnamed"), nodeLink(node));
}

function cpu({ busy, throttled, last }) {
  if (!last.cpu_limit) return twoLines(percent(busy), `of ${count(last.cores, "core")}`);
  const limit = Number(last.cpu_limit.toFixed(2));
  return [
    twoLines(percent(busy), `of a limit of ${limit} ${limit === 1 ? "core" : "cores"}`),
    throttled > 0 && h("div.small", { title: "The periods in which the quota ran out" }, heldBack(throttled)),
  ];
}

const heldBack = (share) => `${percent(share)} throttled`;
const kindsOf = (stretch) => (stretch.cpu_limit ? [LIMITED_CPU] : CPU_KINDS);
const nodeKinds = (node) => node.usage.flatMap(kindsOf);

function cpuChart({ usage, busy }) {
  const column = (stretch) => {
    const share = ({ key }) => Math.min(1, ratio(stretch[key], capacity(stretch)));
    const kinds = kindsOf(stretch);
    const shares = kinds.map((kind) => `${kind.label} ${percent(share(kind))}`).join(", ");
    const part = (kind) => h("span", { style: `height:${share(kind) * 100}%;background:${kind.color}` });
    const props = {
      style: `flex-grow:${stretch.seconds * 1000}`,
      title: `Until ${seconds(stretch.end)}: ${shares}`,
    };
    return h("span", props, kinds.toReversed().map(part));
  };
  return h("div.columns", { role: "img", "aria-label": `${percent(busy)} busy` }, usage.map(column));
}

const network = ({ received, sent }) => twoLines(`${bytes(received)}/s in`, `${bytes(sent)}/s out`);

function sampling({ rate, samplers, effort }) {
  const cost = `${percent(ratio(effort.cpu_seconds, effort.seconds))} of a core`;
  const failed = effort.failed_reads ? `, ${integer(effort.failed_reads)} reads failed` : "";
  return h(
    "div",
    { title: `Samplers: ${samplers.join(", ")}` },
    twoLines(`${rate.toFixed(1)} Hz`, cost + failed),
  );
}
