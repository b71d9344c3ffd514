// The colours of frames: a hue for each kind of code, or for a gain or loss against a baseline.

import { isDark } from "./theme.js";

// Hue, its spread between functions, and saturation.
const KINDS = {
  user: { label: "Your code", hue: 32, spread: 18, saturation: 96 },
  library: { label: "Libraries", hue: 158, spread: 24, saturation: 48 },
  python: { label: "Python", hue: 208, spread: 14, saturation: 66 },
  ray: { label: "Ray", hue: 258, spread: 16, saturation: 62 },
  native: { label: "Native", hue: 338, spread: 14, saturation: 62 },
  mark: { label: "Not code", hue: 220, spread: 0, saturation: 10 },
};
const styleOf = (kind) => KINDS[kind] ?? KINDS.mark;

export const kindLabel = (kind) => styleOf(kind).label;

export function frameColor({ kind, hash = 0x8080 }) {
  const { hue, spread, saturation } = styleOf(kind);
  const shade = ((hash >>> 8) & 255) / 255 - 0.5;
  const ownHue = hue + spread * ((hash & 255) / 255 - 0.5);
  if (isDark()) return `hsl(${ownHue} ${saturation * 0.66}% ${34 + shade * 6}%)`;
  return `hsl(${ownHue} ${saturation}% ${(kind === "user" ? 72 : 79) + shade * 7}%)`;
}

export function kindLegend(frames) {
  const present = new Set(frames.map((frame) => frame.kind));
  const kinds = Object.keys(KINDS).filter((kind) => present.has(kind));
  return kinds.map((kind) => ({ label: kindLabel(kind), color: frameColor({ kind }) }));
}

/** Red for a share that grew and blue for one that shrank, the stronger the more. */
export function changeColor(share, before) {
  const change = (share - before) / (share + before);
  const strength = Math.abs(change) ** 0.75;
  const [grey, full] = isDark() ? ["#3a404b", ["#2563b8", "#b93a32"]] : ["#e3e6eb", ["#6fadf7", "#fa8578"]];
  return `color-mix(in oklab, ${full[Number(change > 0)]} ${Math.round(strength * 100)}%, ${grey})`;
}

export function changeLegend() {
  return [
    { label: "Larger share", color: changeColor(1, 0) },
    { label: "Same", color: changeColor(1, 1) },
    { label: "Smaller share", color: changeColor(0, 1) },
  ];
}
