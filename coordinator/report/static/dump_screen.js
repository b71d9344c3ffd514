// The thread dump: equal stacks in groups, the smallest first, since that is where the odd one is.

import { state } from "./address.js";
import { api } from "./api.js";
import { frameColor } from "./colors.js";
import { nodeLink, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { problemList, sentence } from "./findings.js";
import { count, integer, matcher, moment, sum, words } from "./format.js";
import { framePlace } from "./frame_facts.js";
import { resource } from "./resources.js";
import { paged } from "./table.js";
import { badge, button, chip, empty, muted, searchBox, swatch, whenLoaded } from "./widgets.js";

const TONES = { running: "good", gil_wait: "warn", disk_wait: "warn", stopped: "bad", awaiting: "info" };
const THREADS_PER_PAGE = 6;
const FRAMES_PER_PAGE = 12;

export function dumpScreen() {
  const target = Object.fromEntries(
    ["task_id", "executor"].filter((key) => state[key]).map((key) => [key, state[key]]),
  );
  const source = resource(`dump ${JSON.stringify(target)}`, () => api.dump(target));
  const dump = source.value;
  const subject = state.task_id ?? state.executor;
  return [
    h(
      "div.heading",
      h("div.grow", h("h1", "Thread dump"), h("p.muted", dump ? moment(dump.taken) : "\u00a0")),
      subject ? chip(`Only ${subject}`, { task_id: null, executor: null }) : muted("The whole cluster"),
      button("Download", () => download(dump), { disabled: !dump }),
      button("Take another", source.reload, { class: "primary", "aria-busy": source.loading }),
    ),
    whenLoaded(source, "the thread dump", content),
  ];
}

function download({ text, taken }) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: `threads-${Math.round(taken)}.txt` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function content({ summary, states, problems, groups }) {
  const matches = matcher(state.search);
  const found = groups.map((group, index) => ({ ...group, index, shown: matchingThreads(group, matches) }));
  const shown = found.filter((group) => group.shown.length);
  const list = (name, some) => paged(name, some, (group) => groupCard(group, matches), 30);
  // A search looks everywhere, so it shows idle threads with the others.
  const idle = matches ? [] : shown.filter((group) => group.idle);
  const threadsIn = (some) => sum(some, (group) => group.shown.length);
  const counts = Object.entries(states).map(([name, size]) =>
    badge(`${words(name)} ${integer(size)}`, TONES[name]),
  );
  return [
    h(
      "section.card.summary",
      { "aria-label": "Summary" },
      h("p", sentence(summary)),
      h("span.legend", counts),
    ),
    problemList(problems),
    h(
      "div.named",
      searchBox("Search threads and frames"),
      h(
        "span.matched",
        { role: "status" },
        `${count(threadsIn(shown), "thread")} in ${count(shown.length, "group")}`,
      ),
    ),
    !shown.length &&
      h(
        "div.card",
        matches
          ? empty("No match", "No thread or frame has that in its name.")
          : empty("No threads", "Nothing was running."),
      ),
    h(
      "div.stack",
      list(
        "groups",
        shown.filter((group) => matches || !group.idle),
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

const frameText = (frame) => `${frame.function} ${framePlace(frame)}`;

function matchingThreads({ stack, where, threads }, matches) {
  if (!matches || matches(where) || stack.some((frame) => matches(frameText(frame)))) return threads;
  const fields = ["name", "state", "vertex", "label", "task_id", "actor_id", "node_id", "pid"];
  return threads.filter((thread) => matches(fields.map((field) => thread[field] ?? "").join("\n")));
}

function groupCard(group, matches) {
  const isHit = (frame) => Boolean(matches?.(frameText(frame)));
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
