// What maps and heat maps share: a canvas that follows its size and the theme, and a cursor for pointer and keys.
import { h } from "../core/dom.js";

const MOVES = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  Home: [-Infinity, -Infinity],
  End: [Infinity, Infinity],
};
const clamp = (value, most) => Math.min(Math.max(value, 0), most);

export function colour(name) {
  // Only a real property resolves light-dark().
  const probe = h("span", { style: { color: `var(--${name})` } });
  document.body.append(probe);
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** `draw(context, width, height)` works in device pixels. */
export function canvas(draw, attributes = {}) {
  const element = h("canvas", attributes);
  const paint = () => {
    const { width, height } = element.getBoundingClientRect();
    if (!width || !height) return;
    element.width = Math.round(width * devicePixelRatio);
    element.height = Math.round(height * devicePixelRatio);
    draw(element.getContext("2d"), element.width, element.height);
  };
  element.addEventListener("repaint", paint);
  new ResizeObserver(paint).observe(element);
  return element;
}

export function repaintAll() {
  for (const element of document.querySelectorAll("canvas")) element.dispatchEvent(new Event("repaint"));
}

export const evenEdges = (cells) => Array.from({ length: cells + 1 }, (_, i) => i / cells);

/** `xs` and `ys` are the cells' edges, from 0 to 1. `describe(x, y)` is what the readout says of one. */
export function plot(draw, { xs, ys, describe, label, hint = "" }) {
  const surface = canvas(draw, {
    tabindex: 0,
    role: "application",
    "aria-label": `${label}. The arrow keys move over it.`,
  });
  const cursor = h("div.cursor", { hidden: true });
  const readout = h("output.readout", hint);
  let [x, y] = [0, 0];

  const point = (column, row) => {
    [x, y] = [clamp(column, xs.length - 2), clamp(row, ys.length - 2)];
    const [left, top, width, height] = [xs[x], ys[y], xs[x + 1] - xs[x], ys[y + 1] - ys[y]].map(
      (part) => `${100 * part}%`,
    );
    Object.assign(cursor.style, { left, top, width, height });
    cursor.hidden = false;
    readout.textContent = describe(x, y);
  };
  const leave = () => {
    cursor.hidden = true;
    readout.textContent = hint;
  };
  surface.onpointermove = surface.onpointerdown = ({ clientX, clientY }) => {
    const box = surface.getBoundingClientRect();
    const cellAt = (edges, part) => edges.findLastIndex((edge) => edge <= part);
    point(cellAt(xs, (clientX - box.left) / box.width), cellAt(ys, (clientY - box.top) / box.height));
  };
  surface.onkeydown = (event) => {
    if (!MOVES[event.key]) return;
    event.preventDefault();
    const [right, down] = MOVES[event.key].map((step) => step * (event.shiftKey ? 10 : 1));
    point(x + right, y + down);
  };
  surface.onfocus = () => point(x, y);
  surface.onblur = leave;
  surface.onpointerleave = () => document.activeElement !== surface && leave();
  return { frame: h("div.plot", surface, cursor), readout };
}
