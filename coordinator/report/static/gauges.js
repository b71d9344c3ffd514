// Memory and GPUs: a subtask's curve, a node's room, and the devices. Reads what `viewer_gauges.py` writes.

import { h } from "./dom.js";
import { bytes, percent, ratio, seconds, sum } from "./format.js";
import { ROW_WIDTH } from "./profile.js";
import { table } from "./table.js";
import { meter, muted } from "./widgets.js";

const KIB = 1024;
const KILLERS = { ray: "Ray kills at", cgroup: "of a limit of", machine: "of" };
const unknown = () => h("span.muted", { title: "NVML does not give this figure for the device" }, "unknown");

const executorsOf = ({ gauges }, tracks) =>
  [...new Set(tracks.map(({ number }) => gauges.executors[gauges.track_executors[number]]))].filter(Boolean);

/** `{time, step, low, high, last}` in bytes, in the range. A plain task or a constructor counts only while it runs. */
function pointsOf(profile, subtask, filter) {
  const { rows, edges, slot_seconds: slot, bucket_seconds: bucket } = profile.sampled;
  const isLodger = subtask.task_id || /\.__init__(@|$)/.test(subtask.vertex.key);
  return executorsOf(profile, subtask.tracks)
    .flatMap((executor) => {
      let [from, to] = isLodger ? [Infinity, 0] : [0, Infinity];
      for (const track of isLodger ? subtask.tracks : []) {
        if (executorsOf(profile, [track])[0] !== executor) continue;
        for (let row = edges[track.number]; row < edges[track.number + 1]; row++) {
          const time = rows[row * ROW_WIDTH + 2] * slot;
          [from, to] = [Math.min(from, time), Math.max(to, time + bucket)];
        }
      }
      const { start, step, low, high, last } = executor;
      const point = (value, at) => {
        return { time: start + at * step, step, low: low[at] * KIB, high: high[at] * KIB, last: value * KIB };
      };
      return last
        .map(point)
        .filter(({ time }) => time + step > Math.max(from, filter.from) && time < Math.min(to, filter.to));
    })
    .sort((a, b) => a.time - b.time);
}

const peakOf = (points) => points.reduce((most, { high }) => Math.max(most, high), 0);

/** A filled line over the window. `points` are `{time, step, value}`. */
function curve(points, window, top, label, color) {
  const y = (value) => (100 * (1 - ratio(value, top))).toFixed(1);
  const x = (time) => (100 * Math.min(ratio(time, window), 1)).toFixed(1);
  const box = ({ time, step, value }) => `M${x(time)} 100V${y(value)}H${x(time + step)}V100Z`;
  const props = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  const style = "display:block;width:100%;min-width:80px;height:28px;background:var(--soft)";
  const path = h("path", { d: points.map(box).join(""), style: `fill:${color};stroke:none` });
  return h("div", { title: label }, h("svg", { ...props, style }, path));
}

/** For the table of subtasks. All curves have one scale, so that the one that grows stands out. */
export function subtaskGaugeColumns({ profile, filter }, rows) {
  const points = new Map(rows.map(({ subtask }) => [subtask, pointsOf(profile, subtask, filter)]));
  const top = [...points.values()].reduce((most, each) => Math.max(most, peakOf(each)), 0);
  const gpusOf = ({ subtask }) =>
    executorsOf(profile, subtask.tracks).flatMap(({ node, gpus }) =>
      profile.gauges.gpus.filter((gpu) => gpu.node === node && gpus.includes(gpu.device)),
    );
  function memoryCurve({ subtask }) {
    const own = points.get(subtask);
    if (!own.length) return null;
    const label = `From ${bytes(own[0].low)} to ${bytes(own.at(-1).last)}, at most ${bytes(peakOf(own))}`;
    const values = own.map((point) => ({ ...point, value: point.high }));
    const color = subtask.outliers.some(({ kind }) => kind === "memory_growth") ? "--bad" : "--series-0";
    return curve(values, profile.seconds, top, label, `var(${color})`);
  }
  return [
    top > 0 && {
      key: "memory",
      title: "Peak memory",
      hint: "Private memory of its process and their children, so without the object store",
      class: "number",
      value: ({ subtask }) => peakOf(points.get(subtask)),
      cell: ({ subtask }) => (points.get(subtask).length ? bytes(peakOf(points.get(subtask))) : muted("–")),
    },
    top > 0 && { title: "Memory over time", class: "chart narrow", cell: memoryCurve },
    profile.gauges.executors.some((each) => each?.gpus.length) && {
      key: "gpu",
      title: "GPU",
      hint: "The load of the devices that Ray gave to its worker, over the whole window",
      class: "number",
      value: (row) => sum(gpusOf(row), (gpu) => gpu.utilisation ?? 0),
      cell: (row) => gpusOf(row).map((gpu) => h("div", muted(`#${gpu.device} `), load(gpu))),
    },
  ];
}

const load = ({ utilisation }) => (utilisation === null ? unknown() : percent(utilisation));

/** A node's peak beside the limit that it would meet first. */
export function memoryOfNode({ gauges }, { node_id: node, memory: used }) {
  const { limit, killer } = gauges.rooms[node];
  return [
    h("div", bytes(used), meter(ratio(used, limit))),
    h("div.muted.small", `${KILLERS[killer]} ${bytes(limit)}`),
  ];
}

/** The GPUs of these nodes, or nothing if they have none. */
export function gpuTable(profile, nodes) {
  const ids = new Set(nodes.map((node) => node.node_id));
  const gpus = profile.gauges.gpus.filter(({ node }) => ids.has(node));
  function loadCurve({ load: { start, step, values }, utilisation }) {
    const points = values.map((value, at) => ({ time: start + at * step, step, value }));
    const label = `${percent(utilisation)} busy over ${seconds(values.length * step)}`;
    return curve(points, profile.seconds, 100, label, "var(--running)");
  }
  const memory = ({ memory_peak: peak, memory_total: total }) =>
    total === null ? unknown() : [`${bytes(peak)} of ${bytes(total)}`, meter(ratio(peak, total))];
  const columns = [
    { title: "GPU", class: "wide", cell: (gpu) => [muted(`#${gpu.device} `), gpu.name] },
    { title: "Node", cell: (gpu) => profile.nodeName(gpu.node) },
    { title: "Held by", cell: ({ holders }) => holders.join(", ") || muted("no sampled worker") },
    { key: "load", title: "Load", class: "number", value: (gpu) => gpu.utilisation ?? -1, cell: load },
    { title: "Load over time", class: "chart", cell: (gpu) => gpu.load && loadCurve(gpu) },
    { title: "Peak memory", class: "number", cell: memory },
  ];
  return gpus.length > 0 && table("GPUs", gpus, columns);
}
