// Anything that changes what the page should show calls `redraw`. Calls in one turn share one drawing.

let draw = null;
let due = false;

export function drawWith(callback) {
  draw = callback;
  redraw();
}

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}

/** Keeps the latest result of `compute`, so that a redraw repeats only the work whose inputs changed. */
export function memo(compute) {
  let inputs = null;
  let result;
  return (...given) => {
    if (!inputs || given.some((each, at) => each !== inputs[at])) {
      result = compute(...given);
      inputs = given;
    }
    return result;
  };
}
