// The thread dump: equal stacks in groups, the smallest first, since that is where the odd one is.

import { change, state } from "./address.js";
import { frameColor } from "./colors.js";
import { nodeLink, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { saveFile } from "./download.js";
import { dumpSource } from "./dumps.js";
import { findingList, problemList } from "./findings.js";
import { count, integer, matcher, moment, sum, words } from "./format.js";
import { framePlace } from "./frame_facts.js";
import { paged } from "./table.js";
import { pendingList, waitGraph } from "./waits.js";
import { badge, button, chip, empty, muted, searchBox, sentence, swatch, whenLoaded } from "./widgets.js";

const TONES = { running: "good", gil_wait: "warn", disk_wait: "warn", stopped: "bad", awaiting: "info" };
const THREADS_PER_PAGE = 6;
const FRAMES_PER_PAGE = 12;

export function dumpScreen() {
  const source = dumpSource();
  const dump = source.value;
  const subject = state.task_id ?? state.executor;
  const everything = { task_id: null, executor: null, taken: null };
  const again = () => change({ taken: null });
  return [
    h(
      "div.heading",
      h("div.grow", h("h1", "Thread dump"), h("p.muted", dump ? moment(dump.taken) : "\u00a0")),
      subject ? chip(`Only ${subjectName(subject, dump)}`, everything) : muted("The whole cluster"),
      button("Download", () => download(dump), { disabled: !dump }),
      button("Take another", again, {
        class: "primary",
        "aria-busy": source.loading,
        disabled: !state.taken,
      }),
    ),
    whenLoaded(source, "the thread dump", content),
  ];
}

/** An id by the name of what has it, with its first digits. */
function subjectName(subject, dump) {
  if (!/^[0-9a-f]{16,}$/i.test(subject)) return subject;
  const threads = dump?.groups.flatMap((group) => group.threads) ?? [];
  const has = (field) => threads.find((thread) => thread[field]?.startsWith(subject.toLowerCase()));
  const name = has("node_id") ? "node" : (has("actor_id") ?? has("task_id"))?.label;
  return [name, subject.slice(0, 8)].filter(Boolean).join(" ");
}

function download({ page, taken }) {
  saveFile(`threads-${Math.round(taken)}.txt`, new Blob([page.text], { type: "text/plain;charset=utf-8" }));
}

function content({ states, problems, groups, page }) {
  const matches = matcher(state.search);
  const found = groups.map((group, index) => ({
    ...group,
    index,
    shown: matchingThreads(group, matches).filter((thread) => isAtPlace(thread, group)),
  }));
  const shown = found.filter((group) => group.shown.length);
  const list = (name, some) => paged(name, some, (group) => groupCard(group, matches), 30);
  // A search looks everywhere, so it shows idle threads with the others.
  const narrowed = matches || state.vertex;
  const idle = narrowed ? [] : shown.filter((group) => group.idle);
  const threadsIn = (some) => sum(some, (group) => group.shown.length);
  const counts = Object.entries(states).map(([name, size]) =>
    badge(`${words(name)} ${integer(size)}`, TONES[name]),
  );
  return [
    findingList(page.findings),
    h(
      "section.card.summary",
      { "aria-label": "Summary", class: !page.findings.length && "answer" },
      h("p", sentence(page.opening)),
      h("span.legend", counts),
    ),
    problemList(problems),
    waitGraph(page.waits),
    pendingList(page.pending, page.findings),
    h(
      "div.named.wraps",
      searchBox("Search threads and frames"),
      Boolean(state.vertex) && chip(placeName(), { vertex: null, subtask: null, frame: null }),
      h(
        "span.matched",
        { role: "status" },
        `${count(threadsIn(shown), "thread")} in ${count(shown.length, "group")}`,
      ),
    ),
    !shown.length &&
      h(
        "div.card",
        narrowed
          ? empty("No match", "No thread or frame shows that.")
          : empty("No threads", "None was found on the nodes that were read."),
      ),
    h(
      "div.stack",
      list(
        "groups",
        shown.filter((group) => narrowed || !group.idle),
      ),
    ),
    idle.length > 0 &&
      h(
        "details.idle",
        h("summary", count(threadsIn(idle), "idle thread")),
        h("div.stack", list("idle groups", idle)),
      ),
  ];
}

const placeName = () =>
  [state.vertex, state.subtask && `#${state.subtask}`, state.frame && `in ${state.frame}`]
    .filter(Boolean)
    .join(" ");

function isAtPlace(thread, { stack }) {
  const fits = (key) => !state[key] || state[key] === String(thread[key]);
  return (
    fits("vertex") && fits("subtask") && (!state.frame || stack.some(({ name }) => name === state.frame))
  );
}

const frameText = (frame) => `${frame.function} ${framePlace(frame)}`;

function matchingThreads({ stack, where, threads }, matches) {
  if (!matches || matches(where) || stack.some((frame) => matches(frameText(frame)))) return threads;
  return threads.filter((thread) => matches(threadText(thread)));
}

/** All that a thread's row shows, in the words that it uses, and its ids in full. */
function threadText(thread) {
  const { subtask, label, name, vertex, state, holds_gil, pid, tid, task_id, actor_id, node_id } = thread;
  const shown = [
    `#${subtask} ${label} ${name}`,
    `${vertex} #${subtask}`,
    `pid ${pid} on ${node_id}`,
    `thread ${tid}`,
  ];
  return [...shown, state, words(state), holds_gil ? "Holds the GIL" : "", task_id, actor_id].join("\n");
}

function groupCard(group, matches) {
  const isHit = (frame) => frame.name === state.frame || Boolean(matches?.(frameText(frame)));
  const frameRow = (frame) =>
    h(
      "li",
      { class: isHit(frame) && "hit" },
      swatch(frameColor(frame)),
      frame.function,
      " ",
      h("code.muted", framePlace(frame)),
    );
  const page = group.stack.some(isHit) ? group.stack.length : FRAMES_PER_PAGE;
  const [frames, moreFrames] = paged(`frames ${group.index}`, group.stack.toReversed(), frameRow, page);
  const [threads, moreThreads] = paged(
    `threads ${group.index}`,
    group.shown,
    (thread) => threadRow(thread, group),
    THREADS_PER_PAGE,
  );
  return h(
    "article.card",
    h(
      "header",
      h("h2", count(group.threads.length, "thread")),
      badge(words(group.state), TONES[group.state]),
      h("span.clip.grow", sentence(group.where)),
    ),
    h(
      "div.panel",
      h("section", h("ol.lines", { "aria-label": "Stack, innermost first" }, frames), moreFrames),
      h("section", h("ul.lines", { "aria-label": "Threads" }, threads), moreThreads),
    ),
  );
}

function threadRow(thread, group) {
  const name = [muted(`#${thread.subtask} `), thread.label, " ", muted(thread.name)];
  const attempt = thread.attempt === null ? "" : `, attempt ${thread.attempt}`;
  const details = `${thread.vertex}, thread ${thread.tid}${attempt}`;
  return h(
    "li.spread",
    h(
      "span.named",
      h("span.clip", { title: details }, name),
      thread.state !== group.state && badge(words(thread.state), TONES[thread.state]),
      thread.holds_gil && badge("Holds the GIL", "warn"),
    ),
    h("span.named.muted", workLink(thread, thread.job_id), `pid ${thread.pid} on`, nodeLink(thread.node_id)),
  );
}
