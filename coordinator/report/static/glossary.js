// The words that the page and the summary use. A test holds docs/glossary.md to the same text.

import { changed, link } from "./address.js";
import { h } from "./dom.js";
import { card } from "./widgets.js";

const TOPICS = {
  "The work": {
    Vertex:
      "All the work of one job that runs the same code, such as every call of one task function, one actor method, one Ray Data operator or one Serve deployment.",
    Subtask:
      "One parallel unit of a vertex. It is a task with its retries, or an actor with its calls. Subtasks are numbered from #0.",
    Attempt: "One run of one task, or one call to an actor. A task that was retried has several.",
    Driver: "The process that runs your script and submits the tasks.",
    "Pending work": "Tasks, actors and placement groups that have been asked for and have not started.",
  },
  Measuring: {
    Sample:
      "One look at one thread, which notes the functions that it is in. The thread is not paused for it.",
    Interval: "The time between two samples of a thread.",
    Window: "The time over which samples are taken.",
    Profile: "All the samples of one window.",
    Dump: "One sample of every thread, taken at the same moment. It shows where a job that hangs is standing.",
    Watching: "Sampling every job at a low rate all the time, so that you can get a profile of the past.",
    Coordinator: "The actor on the head node that takes requests and keeps the profiles.",
    Agent: "The actor that takes the samples on one node.",
  },
  Answers: {
    Finding: "A sentence that says what is slow or stuck, and at which line. Act on the first one.",
    Problem:
      "A note on what a profile lacks, and why. It is about the measurement, or about work that ended badly.",
    Incident: "Something that watching has noticed, such as a job that stopped making progress.",
    "Critical path":
      "The chain of waits that decides how long a job takes. Making anything else faster does not shorten the job.",
    Bottleneck: "The one piece of work at the end of the critical path, for which everything else waits.",
    Straggler: "A subtask that is slower than its peers, and holds them up.",
    Hotspot: "A function of yours that takes much time. That alone does not mean that anything is wrong.",
    Baseline: "The profile that another one is compared with, usually the one from before a change.",
  },
  "Reading a graph": {
    "Flame graph":
      "A picture in which each bar is a function, with the functions that it calls below it. The wider a bar, the more time was spent in it. Left to right is not the order in time.",
    Frame:
      "One function in a stack of calls, and so one bar. The line in its name is where the function begins.",
    "Hot lines": "The lines of a function at which most of its time was spent.",
    "Total and self time":
      "Total time includes the functions that a function calls, and self time does not. Both are summed over threads, so they can be longer than the window.",
    View: "Which samples a graph shows. Wall time has all of them, whether the thread ran or waited.",
    "On CPU and off CPU":
      "A thread is on CPU while it runs or is ready to. It is off CPU while it sleeps, or waits for a lock, a file or the network.",
    "User, system, queued and waiting":
      "The time in which a thread ran its program, ran in the kernel, was ready but had no free core, and was not ready to run.",
    GIL: "Python's global interpreter lock, which lets only one thread of a process run Python code at a time.",
    Awaiting:
      "The view of coroutines that are suspended at an await. They occupy no thread, so no other view of the threads has them.",
  },
};

export const glossaryLink = (props, text) =>
  link(changed({ glossary: 1 }), { ...props, onfollow: () => scrollTo(0, 0) }, text);

export function glossaryScreen() {
  const entry = ([word, meaning]) => h("div", h("dt", word), h("dd", meaning));
  const topic = ([title, entries]) => card(title, null, h("dl.glossary", Object.entries(entries).map(entry)));
  return [
    h(
      "div.heading",
      h("h1.grow", "Glossary"),
      link(changed({ glossary: null }), { class: "button" }, "Go back"),
    ),
    Object.entries(TOPICS).map(topic),
  ];
}
