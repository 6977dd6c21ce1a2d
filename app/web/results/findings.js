import { button, h, panel } from "../core/dom.js";
import { count, exactNumber, plural } from "../core/format.js";
import { inText, otherSides } from "../editor/marks.js";

export const SIGNS = { error: "✕", warning: "!", ignored: "–" };

const MOST_PATHS = 8;

const ids = (list) => (list.length === 1 ? String(list[0]) : `(${list.join(", ")})`);

const workItem = (item) =>
  `First at work-item ${ids(item.global_id)}, local id ${ids(item.local_id)} in group ${ids(item.group_id)}.`;

const placeText = ({ file, line, column }) =>
  `${file && file !== "source" ? `${file}, ` : ""}line ${line}${column ? `:${column}` : ""}`;

/** The line, as a button if `go` leads there. */
function lineLink(place, go) {
  if (!place.line) return null;
  if (go && !place.source_line) return button(`Go to ${placeText(place)}`, go, { class: "quiet" });
  const content = [h("span.place", placeText(place)), place.source_line && h("code", place.source_line)];
  return go ? button(content, go, { class: "source-line" }) : h("div.source-line", content);
}

function entry(severity, kind, where, go, ...children) {
  const onclick = ({ target }) => !target.closest("button") && getSelection().isCollapsed && go?.();
  const head = h(
    "div.finding-head",
    h(`span.badge.${severity}`, `${SIGNS[severity]} ${severity}`),
    h("code", kind),
    where && h("small", where),
  );
  return h(`li.finding.${severity}`, { onclick }, head, children);
}

const nodeText = ({ node, phase, tensor }) =>
  [node && `node ${node}`, phase !== "forward" && phase, tensor && `tensor ${tensor}`].filter(Boolean).join(" · ");

function elements({ first_index: first, last_index: last }) {
  const ends = [...new Set([first, last].map(exactNumber))];
  return `element${ends.length > 1 ? "s" : ""} ${ends.join(" to ")}`;
}

function indexFacts({ values, accessed_as: typed }) {
  const named = Array.isArray(values) ? [] : Object.entries(values ?? {});
  return [
    named.length > 0 &&
      h(
        "p.muted.variables",
        "With ",
        named.map(([name, value]) => h("code", `${name} = ${exactNumber(value)}`)),
      ),
    typed && h("p.muted", `Accessed as ${typed.type}: ${elements(typed)} of ${count(typed.buffer_elements)}.`),
  ];
}

/** The macros that an access was written through, and each path of calls that led to it. */
function ways({ macros, calls, node }, wayTo) {
  const link = (place) => lineLink(place, wayTo({ ...place, node }));
  const macro = (each) => h("div.way", h("p.muted", "In the macro ", h("code", each.name)), link(each));
  const call = (each) => {
    const share = [
      plural(each.count, "time"),
      each.first_index != null && elements(each),
      each.work_item && `first at work-item ${ids(each.work_item.global_id)}`,
    ];
    const names = h("code", each.path.map((site) => site.function).join(" → "));
    return h("div.way", h("p.muted", "Through ", names, `: ${share.filter(Boolean).join(", ")}`), each.path.map(link));
  };
  const paths = (calls ?? []).filter(({ path }) => path.length).map(call);
  const rest = paths.splice(MOST_PATHS);
  const fold = rest.length > 0 && h("details", h("summary", plural(rest.length, "more path")), rest);
  return [(macros ?? []).map(macro), paths, fold];
}

/**
 * `wayToText(place)` gives the action that leads to a place, if there is one. A finding's `context` has any further
 * lines to show.
 */
export function findingsPanel({ findings, not_checked: unchecked, unreached }, wayToText) {
  const wayTo = (place) => wayToText(inText(place));
  const finding = (each) =>
    entry(each.severity, [each.kind, each.operation].filter(Boolean).join(": "), nodeText(each), wayTo(each), [
      h("p.message", each.message),
      [each, ...otherSides(each)].map((place) => lineLink(place, wayTo(place))),
      each.work_item && h("p.muted", workItem(each.work_item)),
      indexFacts(each),
      ways(each, wayTo),
      each.hint && h("p.hint", h("b", "Hint: "), each.hint),
      each.context?.map((line) => h("p.muted", line)),
      each.reason && h("p.muted", `Ignored because: ${each.reason}`),
    ]);
  const gap = (each) =>
    entry(
      each.severity ?? "warning",
      "not checked",
      nodeText(each),
      wayTo(each),
      h("p.message", each.reason),
      lineLink(each, wayTo(each)),
    );
  const idle = (each) =>
    wayTo(each) ? button(placeText(each), wayTo(each), { class: "quiet" }) : h("span", `${placeText(each)} `);
  const own = (unreached ?? []).filter(wayTo);
  const entries = [...findings.map(finding), ...unchecked.map(gap)];
  if (own.length) entries.push(h("li.finding", h("span.muted", "No access ran on "), own.map(idle)));
  return entries.length > 0 && panel("Findings", h("ul.findings", entries));
}

export function problemList(problems, wayTo) {
  const problem = (each) => {
    const go = wayTo(inText(each));
    const link = each.line ? lineLink(each, go) : go && button("Go to the field", go, { class: "quiet" });
    return entry("error", each.code, nodeText(each), go, h("p.message", each.message), link);
  };
  return h("ul.findings", problems.map(problem));
}
