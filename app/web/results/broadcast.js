// `dst` and each post-op's argument, axis against axis, aligned from the right as broadcasting aligns them.
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { listOf } from "../core/json.js";
import { shapeOf } from "../core/tensors.js";

const MOST_PIPS = 8;

/** `own` is undefined in front of the argument's first axis, and `goal` in front of dst's. */
function fit(own, goal = 1) {
  if (own === goal) return ["fits", "="];
  if (own === undefined || own === 1) return goal === 1 ? ["fits", ""] : ["repeats", "repeats"];
  return goal === 1 && own > 1 ? ["widens", "✕ widens"] : ["clashes", "✕ differs"];
}

function axisCell(extent, [kind, note]) {
  const pips = Array.from({ length: Math.min(extent ?? 0, MOST_PIPS) }, () => h("i"));
  const drawn = h("span.pips", { "aria-hidden": "true" }, pips, extent > MOST_PIPS && "…");
  return h(`td.${kind}`, h("b", extent === undefined ? "·" : count(extent)), drawn, h("small", note));
}

export function broadcastTable(dst, postOps) {
  const rows = listOf(postOps)
    .map((step, i) => ({ name: `post_ops[${i}]`, op: step?.op, shape: shapeOf(step?.arg) }))
    .filter(({ shape }) => shape?.every(Number.isInteger));
  const rank = Math.max(dst.length, ...rows.map(({ shape }) => shape.length));
  if (!rows.length || !rank) return null;
  const axes = Array.from({ length: rank }, (_, i) => i - rank);
  const heading = (axis) => h("th", { scope: "col" }, dst.length + axis < 0 ? "new axis" : `axis ${dst.length + axis}`);
  const row = (name, note, cells) => h("tr", h("th", { scope: "row" }, h("code", name), h("small", note)), cells);
  return h(
    "div.scroller",
    h(
      "table.axes",
      { "aria-label": "Shapes, axis against axis" },
      h("tr", h("td"), axes.map(heading)),
      row(
        "dst",
        "",
        axes.map((axis) => axisCell(dst.at(axis), ["goal", ""])),
      ),
      rows.map(({ name, op, shape }) =>
        row(
          name,
          op,
          axes.map((axis) => axisCell(shape.at(axis), fit(shape.at(axis), dst.at(axis)))),
        ),
      ),
    ),
  );
}
