// Each state of a cell has a texture as well as a colour. None is level or upright, which would hide a grid's lines.
import { h } from "../core/dom.js";
import { canvas, colour } from "./canvas.js";

const TILE = 6;
const RISING = [
  [0, 6, 6, 0],
  [-1, 1, 1, -1],
  [5, 7, 7, 5],
];
const FALLING = [
  [0, 0, 6, 6],
  [-1, 5, 1, 7],
  [5, -1, 7, 1],
];

// In the order of painting: where cells share a pixel, the later shows.
export const LOOKS = {
  untouched: { label: "not touched", ground: "map-blank" },
  unrecorded: { label: "inside the buffer", ground: "map-blank" },
  read: { label: "read", ground: "map-read", ink: "map-read-ink", strokes: FALLING },
  written: { label: "written", ground: "map-written" },
  both: { label: "read and written", ground: "map-written", ink: "map-read", strokes: FALLING },
  unwritten: { label: "never written", ground: "warning-soft", ink: "warning", strokes: [[2, 2.5, 3.5, 2.5]] },
  "overrun-read": { label: "read outside", ground: "error-soft", ink: "error", strokes: RISING },
  "overrun-write": { label: "written outside", ground: "error", ink: "error-soft", strokes: [...RISING, ...FALLING] },
};

export function pattern(context, look) {
  const { ground, ink, strokes = [] } = LOOKS[look];
  const scale = Math.max(1, Math.round(devicePixelRatio));
  const tile = h("canvas", { width: TILE * scale, height: TILE * scale }).getContext("2d");
  tile.scale(scale, scale);
  tile.fillStyle = colour(ground);
  tile.fillRect(0, 0, TILE, TILE);
  if (ink) tile.strokeStyle = colour(ink);
  for (const [x0, y0, x1, y1] of strokes) {
    tile.moveTo(x0, y0);
    tile.lineTo(x1, y1);
  }
  tile.stroke();
  return context.createPattern(tile.canvas, "repeat");
}

const USUAL = ["read", "written", "both", "unwritten", "untouched", "overrun-read", "overrun-write"];

export function legend(order = USUAL) {
  const entry = (label, look, part = 1) => {
    const draw = (context, width, height) => {
      context.fillStyle = pattern(context, look);
      context.fillRect(0, height * (1 - part), width, height);
    };
    return h("li", canvas(draw, { "aria-hidden": "true" }), label);
  };
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    order.map((look) => entry(LOOKS[look].label, look)),
    order.includes("written") && entry("in part", "written", 0.5),
  );
}
