// Each machine of the selection, and how well it could be sampled.

import { changed, link } from "./address.js";
import { nodeLink } from "./dashboard.js";
import { h } from "./dom.js";
import { bytes, count, integer, percent, ratio, seconds, sum } from "./format.js";
import { nodesIn } from "./narrowing.js";
import { table } from "./table.js";
import { empty, legend, meter } from "./widgets.js";

const CPU_KINDS = [
  { key: "user", label: "User", color: "var(--running)" },
  { key: "system", label: "System", color: "var(--system)" },
  { key: "iowait", label: "I/O wait", color: "var(--series-0)" },
  { key: "interrupts", label: "Interrupts", color: "var(--series-2)" },
  { key: "steal", label: "Steal", color: "var(--queued)" },
];

const allCpu = (stretch) => sum(CPU_KINDS, ({ key }) => stretch[key]) + stretch.idle;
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
      total((each) => allCpu(each) - each.idle - each.iowait),
      total(allCpu),
    ),
    cores: node.usage.at(-1)?.cores ?? 0,
    memory: Math.max(0, ...node.usage.map((each) => each.memory_used)),
    memoryTotal: node.usage.at(-1)?.memory_total ?? 0,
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
    figure(
      "cpu",
      "CPU",
      (node) => node.busy,
      (node) => twoLines(percent(node.busy), `of ${count(node.cores, "core")}`),
    ),
    { title: "CPU over time", class: "chart", cell: cpuChart },
    figure("memory", "Peak memory", (node) => node.memory, memory),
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
    h("div.toolbar.small", h("span.grow"), legend(CPU_KINDS)),
  ];
}

function name({ node_id: node, hostname }) {
  const view = changed({ node, tab: null, sort: null, zoom: null });
  return twoLines(link(view, { title: "Show this node's samples" }, hostname || "Unnamed"), nodeLink(node));
}

function cpuChart({ usage, busy }) {
  const column = (stretch) => {
    const share = ({ key }) => ratio(stretch[key], allCpu(stretch));
    const shares = CPU_KINDS.map((kind) => `${kind.label} ${percent(share(kind))}`).join(", ");
    const part = (kind) => h("span", { style: `height:${share(kind) * 100}%;background:${kind.color}` });
    const props = {
      style: `flex-grow:${stretch.seconds * 1000}`,
      title: `Until ${seconds(stretch.end)}: ${shares}`,
    };
    return h("span", props, CPU_KINDS.toReversed().map(part));
  };
  return h("div.columns", { role: "img", "aria-label": `${percent(busy)} busy` }, usage.map(column));
}

function memory(node) {
  return twoLines(
    [bytes(node.memory), meter(ratio(node.memory, node.memoryTotal))],
    `of ${bytes(node.memoryTotal)}`,
  );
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
