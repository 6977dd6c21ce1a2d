import { h, panel } from "../core/dom.js";
import { duration } from "../core/format.js";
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
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  return panel(
    title,
    h(
      "div.scroller.tall",
      { tabindex: 0 },
      h("table.nodes", { "aria-label": title }, head, h("tbody", nodes.map(row))),
    ),
  );
}
