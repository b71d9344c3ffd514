// Of a profile with very many subtasks the page first has an outline. `viewer_outline.py` says what is in it.

import { change, changed, link, state } from "./address.js";
import { h } from "./dom.js";
import { count, sum } from "./format.js";
import { loading } from "./widgets.js";

/** If the address asks for more than the outline has, the whole profile is loaded in its place. */
export function outgrown({ profile, scope }, tab) {
  const isUnlisted = scope.vertex && state.subtask && !scope.subtask;
  if (!profile.is_outline || !(tab.size || state.node || isUnlisted)) return null;
  change({ whole: 1 }, { replace: true });
  return loading("Loading this profile…");
}

/** In place of a list of subtasks, which would not be that of all of them. */
export function outlineNote(profile) {
  const size = sum(profile.vertices, (vertex) => vertex.size);
  return h(
    "section",
    { role: "note" },
    h(
      "p.muted",
      `This profile has ${count(size, "subtask")}, so only some of them are listed. The graph counts them all. `,
      link(changed({ whole: 1 }), {}, "Load all of it"),
    ),
  );
}
