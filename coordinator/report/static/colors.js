// The colours of frames: a hue for each kind of code, or for a gain or loss against a baseline.

import { isDark } from "./theme.js";

// `spread` is how far hues vary between functions. `lift` makes all kinds look about equally light.
const KINDS = {
  user: { label: "Your code", hue: 32, spread: 18, saturation: 96, lift: 0 },
  library: { label: "Libraries", hue: 158, spread: 24, saturation: 48, lift: 5 },
  python: { label: "Python", hue: 208, spread: 14, saturation: 66, lift: 8 },
  ray: { label: "Ray", hue: 258, spread: 16, saturation: 62, lift: 11 },
  native: { label: "Native", hue: 338, spread: 14, saturation: 62, lift: 9 },
  mark: { label: "Not code", hue: 220, spread: 0, saturation: 10, lift: 9 },
};
const LARGE_CHANGE = 0.1;

const styleOf = (kind) => KINDS[kind] ?? KINDS.mark;

export const kindLabel = (kind) => styleOf(kind).label;

export function frameColor({ kind, hash = 0x8080 }) {
  const { hue, spread, saturation, lift } = styleOf(kind);
  const shade = ((hash >>> 8) & 255) / 255 - 0.5;
  const ownHue = hue + spread * ((hash & 255) / 255 - 0.5);
  const [vividness, lightness] = isDark() ? [0.76, 61] : [1, 72];
  return `hsl(${ownHue} ${saturation * vividness}% ${lightness + lift + shade * 7}%)`;
}

export function kindLegend(present) {
  const kinds = Object.keys(KINDS).filter((kind) => present.has(kind));
  return kinds.map((kind) => ({ label: kindLabel(kind), color: frameColor({ kind }) }));
}

/** Red for a share that grew and blue for one that shrank. Noise, being small on one count, stays pale. */
export function changeColor(share, before) {
  const change = share - before;
  const [relative, absolute] = [Math.abs(change) / (share + before), Math.abs(change) / LARGE_CHANGE];
  const strength = Math.sqrt(relative * Math.min(1, absolute));
  const [grey, full] = isDark() ? ["#9ba2af", ["#549cf5", "#f56f61"]] : ["#e3e6eb", ["#6fadf7", "#fa8578"]];
  return `color-mix(in oklab, ${full[Number(change > 0)]} ${Math.round(strength * 100)}%, ${grey})`;
}

export function changeLegend() {
  return [
    { label: "Larger share", color: changeColor(1, 0) },
    { label: "Same", color: changeColor(1, 1) },
    { label: "Smaller share", color: changeColor(0, 1) },
  ];
}
