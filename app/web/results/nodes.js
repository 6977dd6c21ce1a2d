import { h, panel } from "../core/dom.js";
import { count, duration, number, plural, shapeText } from "../core/format.js";
import { SIGNS } from "./findings.js";

/** Each node is `{node, ops, flow, kernel_ms}`. `diagnostics` is there after a run. */
export function nodesPanel(title, nodes, diagnostics) {
  const slowest = Math.max(...nodes.map((each) => each.kernel_ms ?? 0));
  const timed = nodes.some((each) => "kernel_ms" in each);
  const time = ({ kernel_ms: ms = 0 }) =>
    h(
      "td.time",
      h("span", duration(ms)),
      h("span.bar", h("i", { style: { width: `${slowest ? (100 * ms) / slowest : 0}%` } })),
    );
  const found = ({ node }) => {
    const own = diagnostics.findings.filter((finding) => finding.node === node);
    const badges = [...new Map(own.map(({ kind, severity }) => [`${SIGNS[severity]}\u00a0${kind}`, severity]))].map(
      ([text, tone]) => h(`span.badge.${tone}`, text),
    );
    if (diagnostics.checks === "off" || diagnostics.not_checked.some((entry) => entry.node === node))
      badges.push(h("span.badge.warning", "not checked"));
    return h("td.found", badges.length ? badges : h("span.muted", "none"));
  };
  const row = (each) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("code", each.node)),
      h("td", each.ops.join(" + "), each.flow && h("small.flow", each.flow)),
      timed && time(each),
      diagnostics && found(each),
    );
  const headings = ["Node", "Ops", timed && "Time", diagnostics && "Findings"].filter(Boolean);
  return panel(title, table(title, headings, nodes.map(row)));
}

export function table(title, headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text));
  return h(
    "div.scroller.tall",
    { tabindex: 0 },
    h("table.nodes", { "aria-label": title }, h("thead", h("tr", head)), h("tbody", rows)),
  );
}

const nodeCells = (node, ops, tensor) => [
  h("th", { scope: "row" }, h("code", node)),
  h("td", ops.join(" + "), h("small.flow", tensor)),
];

const numberCell = (value, dtype) => h("td", value == null ? "" : number(value, dtype));

/** An inference's `statistics`. */
export function statisticsPanel(rows) {
  const title = "Statistics by node";
  const first = rows.find((each) => each.non_finite);
  const summary = first
    ? ["The first values that are not finite come from ", h("code", first.node), "."]
    : "Every value is finite.";
  const row = ({ node, op, tensor, dtype, shape, min, max, non_finite: bad }) =>
    h(
      "tr",
      nodeCells(node, [op], `${tensor} ${dtype} ${shapeText(shape)}`),
      numberCell(min, dtype),
      numberCell(max, dtype),
      h("td.found", h(bad ? "span.badge.warning" : "span.muted", count(bad))),
    );
  return panel(title, h("p.padded", summary), table(title, ["Node", "Op", "Min", "Max", "Not finite"], rows.map(row)));
}

/** An inference's `verify`. */
export function verificationPanel({ node: first, not_compared: skipped, nodes }) {
  const title = "Beside ONNX's reference";
  const summary = [
    first == null ? "No node departs from it." : ["The first node that departs from it is ", h("code", first), "."],
    skipped ? ` ${plural(skipped, "result")} could not be compared.` : "",
  ];
  const verdict = ({ passed, reason }) => {
    if (passed == null) return [h("span.badge.warning", "not compared"), h("small", reason)];
    return passed ? h("span.muted", "matches") : h("span.badge.error", `${SIGNS.error}\u00a0departs`);
  };
  const row = (each) =>
    h(
      "tr",
      nodeCells(each.node, each.ops, each.tensor),
      numberCell(each.max_abs_error),
      numberCell(each.tolerance),
      h("td.found", verdict(each)),
    );
  const headings = ["Node", "Ops", "Largest error", "Tolerance", "Verdict"];
  return panel(title, h("p.padded", summary), table(title, headings, nodes.map(row)));
}
