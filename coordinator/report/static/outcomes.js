// How attempts ended, as badges and as an order in which the failures come first.

import { integer, words } from "./format.js";
import { badge } from "./widgets.js";

const TONES = { running: "info", finished: "good", ended: "", cancelled: "", unknown: "" };

export const toneOf = ({ outcome }) => TONES[outcome] ?? "bad";
export const hasFailed = (attempt) => toneOf(attempt) === "bad";
export const outcomeBadge = (attempt) => badge(words(attempt.outcome), toneOf(attempt));

/** What went wrong among a subtask's attempts, each with how often. */
export function troubleBadges(attempts) {
  const failures = Map.groupBy(attempts.filter(hasFailed), ({ outcome }) => words(outcome));
  const labelled = (text, times) => (times > 1 ? `${text} ×${integer(times)}` : text);
  const retries = retriesOf(attempts);
  return [
    Array.from(failures, ([text, some]) => badge(labelled(text, some.length), "bad")),
    retries > 0 && badge(labelled("Retried", retries), "warn"),
  ];
}

/** By the attempts' numbers, since the earlier ones may have ended before the window. */
export function retriesOf(attempts) {
  const latest = new Map();
  for (const { task_id: id, number } of attempts)
    if (number) latest.set(id, Math.max(number, latest.get(id) ?? 0));
  return [...latest.values()].reduce((total, number) => total + number, 0);
}
