// A search's progress, and its failures, each with the way to its launch.
import { button, fill, h, panel, state } from "../core/dom.js";
import { count, exactNumber, plural } from "../core/format.js";
import { findingsPanel, problemList } from "./findings.js";
import { STATUSES as RUN_STATUSES, verdict } from "./report.js";

const STATUSES = {
  ...RUN_STATUSES,
  clean: ["ok", "✓ Clean", "Every point was covered."],
  stopped: ["warning", "! Stopped", "The search did not finish."],
};
const STAGES = { searching: "Searching…", shrinking: "Shrinking a failure…", explaining: "Testing a rule…" };

export const pointText = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name} = ${exactNumber(value)}`)
    .join(", ");

const coverage = ({ covered, points }) =>
  points === undefined ? plural(covered, "point") : `${count(covered)} of ${plural(points, "point")}`;

function failureEntry(failure, covered, { open, wayTo }) {
  const { finding, values, rule, points, smallest } = failure;
  const entry = findingsPanel({ findings: [finding], not_checked: [] }, wayTo).querySelector(".finding");
  const tally = points === covered ? "At every point that was tried." : `Seen at ${plural(points, "point")}.`;
  const point = h(
    "div.point",
    h("p", smallest ? "Smallest: " : "Smallest found: ", h("code", pointText(values))),
    h("p", rule ? ["Fails where ", h("code", rule)] : h("span.muted", tally)),
    button("Open this launch", () => open(failure), { class: "accented" }),
  );
  entry.firstChild.after(point);
  return entry;
}

function failuresPanel(title, failures, covered, actions) {
  const entries = failures.map((each) => failureEntry(each, covered, actions));
  return entries.length > 0 && panel(title, h("ul.findings", entries));
}

/** `actions` has `open(failure)` and `wayTo(place)`. */
export function searchReport(reply, actions) {
  const { status, failures, warnings, ignored = [], invalid = [], not_checked, covered } = reply;
  const [tone, title, meaning] = STATUSES[status];
  const facts = {
    covered: coverage(reply),
    launches: count(reply.launches),
    proved: count(reply.proved),
    checks: reply.checks,
    device: reply.device?.name,
  };
  const list = Object.entries(facts).map(([name, value]) => value && h("div", h("dt", name), h("dd", value)));
  const detail = [meaning, failures.length > 0 && plural(failures.length, "failure")].filter(Boolean).join(" ");
  const problems = invalid.flatMap(({ errors }) => errors);
  return [
    verdict(tone, title, detail, h("dl.facts", list)),
    failuresPanel("Failures", failures, covered, actions),
    failuresPanel("Warnings", [...warnings, ...ignored], covered, actions),
    findingsPanel({ findings: [], not_checked }, actions.wayTo),
    problems.length > 0 && panel("Points that could not run", problemList(problems, actions.wayTo)),
  ];
}

/** What `Bench.waiting` gives. `present(reply)` shows what a stopped search had found. */
export function searchProgress(stop, actions, present) {
  const sofar = { status: "stopped", launches: 0, proved: 0, covered: 0, failures: [], warnings: [], not_checked: [] };
  const bar = h("progress", { "aria-label": "Progress of the search" });
  const [counts, found] = [h("span", "The first launch also builds the kernel."), h("div.contents")];
  const head = state("waiting", STAGES.searching, counts, h("br"), bar, h("br"), button("Stop", stop));
  const onProgress = (progress) => {
    const { stage, launches, max_launches: most, covered, points, values, failures } = progress;
    Object.assign(sofar, progress);
    head.firstChild.textContent = STAGES[stage];
    counts.textContent = `${coverage(progress)}, in ${count(launches)} of ${count(most)} launches. Now ${pointText(values)}`;
    bar.value = Math.max(launches / most, points ? covered / points : 0);
    if (failures) fill(found, failuresPanel("Failures so far", failures, undefined, actions));
  };
  return { element: [head, found], onProgress, stopped: () => present(sofar) };
}
