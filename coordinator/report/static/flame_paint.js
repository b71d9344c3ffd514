// Lays a tree out in rows of boxes and paints them. The work grows with the pixels, not with the tree.

import { changeColor, frameColor } from "./colors.js";
import { percent, points } from "./format.js";
import { isDark } from "./theme.js";

export const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 3;
const ROUND_FROM_PIXELS = 8;
const CORNER_PIXELS = 3;
const PADDING_PIXELS = 6;
const INK = "#15181e"; // boxes are light in both themes, unless they are faded
const LIGHT = { text: "#1b1f27", crowd: "#d5d9e0", found: "#e8590c" };
const DARK = { text: "#f4f5f7", crowd: "#3a404b", found: "#ffa24d" };

/** For each depth, boxes of `{branch, left, width}`. A `crowd` box stands for the too narrow siblings. */
export function layOut(zoom, width) {
  const rows = [];
  for (let branch = zoom; branch; branch = branch.parent) rows[branch.depth] = [{ branch, left: 0, width }];
  const scale = width / zoom.size;
  for (let depth = zoom.depth; rows[depth]; depth++) {
    const next = [];
    for (const box of rows[depth]) {
      let left = box.left;
      const children = box.crowd ? [] : box.branch.children;
      for (let at = 0; at < children.length; at++) {
        const branch = children[at];
        const crowd = branch.size * scale < NARROWEST_PIXELS ? children.slice(at) : null;
        const size = crowd ? crowd.reduce((total, each) => total + each.size, 0) : branch.size;
        next.push({ branch, crowd, left, width: size * scale });
        left += size * scale;
        if (crowd) break;
      }
    }
    if (next.length) rows.push(next);
  }
  return rows;
}

/** Paints the rows that are in view when scrolled to `top`. */
export function paint(canvas, rows, top, { tree, zoom, frame, search }, focus) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const inks = isDark() ? DARK : LIGHT;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  pen.strokeStyle = inks.text;
  const colors = new Map(); // by frame
  const colorOf = (frame) => colors.get(frame) ?? colors.set(frame, frameColor(frame)).get(frame);
  const end = Math.min(rows.length, Math.ceil((top + height) / ROW_PIXELS));
  for (let depth = Math.floor(top / ROW_PIXELS); depth < end; depth++) {
    const y = depth * ROW_PIXELS - Math.round(top);
    for (const box of rows[depth]) {
      const { branch, crowd } = box;
      const x = Math.round(box.left);
      const wide = Math.max(1, Math.round(box.left + box.width) - x - 1);
      const members = crowd ?? [branch];
      const found = crowd ? search && crowd.some(search.isAtOrBelow) : search?.frames.has(branch.frame);
      const faded = search ? !found : depth < zoom.depth;
      pen.globalAlpha = faded ? 0.3 : 1;
      pen.fillStyle = crowd ? inks[found ? "found" : "crowd"] : fillOf(tree, branch, colorOf);
      if (wide > ROUND_FROM_PIXELS) shape(pen, x, y, wide, 0).fill();
      else pen.fillRect(x, y, wide, ROW_PIXELS - 1);
      if (!crowd && wide > 28) {
        pen.fillStyle = faded ? inks.text : INK;
        label(pen, tree, branch, x, y, wide, faded ? 0.55 : 1);
      }
      const focused = members.includes(focus);
      if (!focused && !members.some((each) => each.frame === frame)) continue;
      pen.globalAlpha = 1;
      pen.lineWidth = focused ? 2 : 1;
      const inset = pen.lineWidth / 2;
      if (wide > ROUND_FROM_PIXELS) shape(pen, x, y, wide, inset).stroke();
      else pen.strokeRect(x + inset, y + inset, wide - 2 * inset, ROW_PIXELS - 1 - 2 * inset);
    }
  }
}

function fillOf({ weights, before }, branch, colorOf) {
  return before
    ? changeColor(branch.micros / weights.total, branch.before / before.total)
    : colorOf(branch.frame);
}

function shape(pen, x, y, width, inset) {
  pen.beginPath();
  pen.roundRect(x + inset, y + inset, width - 2 * inset, ROW_PIXELS - 1 - 2 * inset, CORNER_PIXELS);
  return pen;
}

/** The function's name, then its share and its file as far as there is room. */
function label(pen, { weights, before }, branch, x, y, width, alpha) {
  const { func, file, line } = branch.frame;
  const [left, middle] = [x + PADDING_PIXELS, y + ROW_PIXELS / 2];
  const measure = (text) => pen.measureText(text).width;
  let room = width - 2 * PADDING_PIXELS;
  const nameWidth = measure(func);
  pen.globalAlpha = alpha;
  if (nameWidth > room) {
    let length = Math.floor((func.length * room) / nameWidth);
    while (length > 1 && measure(`${func.slice(0, length)}…`) > room + PADDING_PIXELS / 2) length--;
    if (length > 1) pen.fillText(`${func.slice(0, length)}…`, left, middle);
    return;
  }
  pen.fillText(func, left, middle);
  pen.globalAlpha = alpha * 0.72;
  const share = branch.micros / weights.total;
  const figure = before ? points(share - branch.before / before.total) : percent(share);
  room -= measure(figure);
  if (nameWidth + 12 > room) return;
  pen.fillText(figure, left + room, middle);
  const place = file && `${file}:${line}`;
  if (nameWidth + measure(place) + 20 < room) pen.fillText(place, left + nameWidth + 8, middle);
}
