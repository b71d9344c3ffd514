// The flame graph's canvas: scrolling, pointer and keyboard.
//
// The canvas is only as tall as what is in view, and sticks there while a spacer scrolls, because a
// browser cannot hold one as tall as the deepest stacks.

import { change } from "./address.js";
import { h, patch } from "./dom.js";
import { layOut, paint, ROW_PIXELS } from "./flame_paint.js";
import { describeBranch, tooltipContent } from "./frame_facts.js";
import { memo } from "./redraw.js";
import { branchByKey, branchKey, widestOf } from "./tree_search.js";

const ROWS_ABOVE_FOCUS = 6;
const graphs = new WeakMap();

/** `scene` is `{tree, zoom, frame, search}`. */
export function flameGraph(scene) {
  const owner = (element) => {
    if (!graphs.has(element)) graphs.set(element, new FlameGraph(element));
    graphs.get(element).show(scene);
  };
  return h("div.flame", { key: "flame", owner });
}

class FlameGraph {
  layOut = memo(layOut);
  tooltipContent = memo(tooltipContent);
  focus = null;

  constructor(element) {
    const canvas = h("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": "Flame graph",
      "aria-describedby": "flame-focus flame-keys",
      onpointermove: (event) => this.hover(event),
      onpointerleave: () => this.hideTooltip(),
      onclick: (event) => this.click(event),
      onkeydown: (event) => this.press(event),
      onfocus: () => this.paint(),
      onblur: () => this.paint(),
    });
    patch(element, [
      h("div.flame-scroller", { tabindex: -1, onscroll: () => this.paint() }, h("div", canvas)),
      h("div.tooltip", { role: "tooltip", hidden: true }),
      h("p.unseen", { id: "flame-focus", "aria-live": "polite" }),
    ]);
    [this.scroller, this.tooltip, this.description] = element.children;
    this.canvas = element.querySelector("canvas");
    // On the next frame, since painting sets the height of what is observed.
    new ResizeObserver(() => requestAnimationFrame(() => this.paint())).observe(this.scroller);
  }

  show(scene) {
    const previous = this.focus;
    if (scene.zoom.id !== this.scene?.zoom.id || scene.tree !== this.scene.tree) this.hideTooltip();
    this.scene = scene;
    this.focus = findFocus(scene, this.wanted ?? previous);
    this.wanted = null;
    const description = describeBranch(scene.tree, this.focus);
    if (this.description.textContent !== description) this.description.textContent = description;
    this.paint(this.focus.id !== previous?.id);
  }

  paint(revealFocus = false) {
    const { scroller, canvas, scene, focus } = this;
    if (!scroller.clientWidth) return;
    this.rows = this.layOut(scene.zoom, scroller.clientWidth);
    const height = this.rows.length * ROW_PIXELS;
    canvas.parentElement.style.height = `${height}px`;
    canvas.style.height = `${Math.min(height, scroller.clientHeight)}px`;
    const y = focus.depth * ROW_PIXELS - scroller.scrollTop;
    if (revealFocus && (y < 0 || y + 2 * ROW_PIXELS > scroller.clientHeight)) {
      scroller.scrollTop = (focus.depth - ROWS_ABOVE_FOCUS) * ROW_PIXELS;
    }
    const outlined = focus.frame === scene.frame || canvas.matches(":focus-visible");
    paint(canvas, this.rows, scroller.scrollTop, scene, outlined && focus);
  }

  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW_PIXELS)];
    return row?.find(({ left, width }) => left <= offsetX && offsetX < left + width);
  }

  hover(event) {
    const box = this.boxAt(event);
    this.canvas.style.cursor = box ? "pointer" : "";
    this.tooltip.hidden = !box;
    if (!box) return;
    patch(this.tooltip, this.tooltipContent(this.scene.tree, box));
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    const left = Math.max(8, Math.min(event.clientX + 14, innerWidth - width - 24));
    const below = event.clientY + 18 + height < innerHeight;
    const top = below ? event.clientY + 18 : Math.max(0, event.clientY - height - 12);
    this.tooltip.style.translate = `${left}px ${top}px`;
  }

  hideTooltip() {
    this.tooltip.hidden = true;
  }

  click(event) {
    const box = this.boxAt(event);
    if (box) this.choose(box.branch, event.shiftKey ? this.scene.zoom : box.branch);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { focus, scene } = this;
    const row = (this.rows[focus.depth] ?? []).flatMap((box) => box.crowd ?? box.branch);
    const move = (branch) => branch && this.choose(branch, scene.zoom, { gesture: "move" });
    const action = {
      ArrowUp: () => move(focus.parent),
      ArrowDown: () =>
        move(focus.depth < scene.zoom.depth ? this.rows[focus.depth + 1][0].branch : focus.children[0]),
      ArrowLeft: () => move(row[row.indexOf(focus) - 1]),
      ArrowRight: () => move(row[row.indexOf(focus) + 1]),
      Enter: () => this.choose(focus, focus),
      Escape: () => this.choose(scene.zoom.parent ? focus : scene.tree.root, scene.tree.root),
      c: () => focus.parent && change({ callers: focus.frame.name, zoom: null }),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  choose(branch, zoom, options) {
    this.wanted = branch;
    change({ zoom: branchKey(zoom), frame: branch.parent && branch.frame.name }, options);
  }
}

function isWithin(branch, ancestor) {
  while (branch.depth > ancestor.depth) branch = branch.parent;
  return branch === ancestor;
}

/** The branch that had the focus if it still fits the selected frame, else that frame's widest. */
function findFocus({ tree, zoom, frame }, previous) {
  if (!frame) return previous && !previous.parent ? tree.root : zoom;
  const kept =
    previous && (isWithin(previous, tree.root) ? previous : branchByKey(tree, branchKey(previous)));
  if (kept?.frame === frame && (isWithin(kept, zoom) || isWithin(zoom, kept))) return kept;
  return widestOf(tree, zoom, frame) ?? zoom;
}
