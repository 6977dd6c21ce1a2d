// The page of `--format html`. The command puts its report in the page, and this draws it.
import { fill, h, panel } from "../core/dom.js";
import { parse } from "../core/json.js";
import { Editor } from "../editor/editor.js";
import { inText, marksOf } from "../editor/marks.js";
import { repaintAll } from "./canvas.js";
import { findingsPanel, problemList } from "./findings.js";
import { bufferMaps, overrunMaps } from "./map.js";
import { STATUSES, refusal, statusVerdict } from "./report.js";

const MOST_OPEN = 12;
const NOT_RUN = ["error", "✕ Could not run"];

const { summary, notices, runs, sources } = parse(document.getElementById("report").textContent);
const idOf = ({ file }) => file;

function sourceView(run) {
  const editor = new Editor();
  editor.setFiles(run.tabs.map((id) => ({ id, ...sources[id] })));
  const problems = run.problems.map(inText).map((each) => ({ ...each, id: idOf(each), severity: "error" }));
  const marks = [...problems, ...marksOf(run, idOf)];
  editor.setMarks(marks);
  const first = marks.find(({ line }) => line);
  // It measures its lines only once it is in sight.
  const observer = new IntersectionObserver((changes) => {
    if (!changes.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    requestAnimationFrame(() => editor.reveal(first));
  });
  if (first) observer.observe(editor.element);
  return editor;
}

function results(run, wayTo) {
  if (run.status === "error") return refusal(run.problems, wayTo);
  return [
    statusVerdict(run.status, run.findings, run.facts),
    findingsPanel(run, wayTo),
    run.problems.length > 0 && panel("Points that could not run", problemList(run.problems, wayTo)),
    run.buffers.length ? bufferMaps(run, run.produced) : overrunMaps(run.findings),
    Object.entries(run.texts)
      .filter(([, text]) => text)
      .map(([title, text]) => panel(title, h("pre.padded.scroller", { tabindex: 0 }, text))),
  ];
}

function runView(run, open) {
  const [tone, title] = STATUSES[run.status] ?? NOT_RUN;
  const fold = h("details.run", { open }, h("summary", h("code", run.title), h(`span.badge.${tone}`, title)));
  const draw = () => {
    const editor = run.tabs.length ? sourceView(run) : null;
    const wayTo = (place) => editor?.wayTo({ ...place, id: idOf(place) });
    fold.append(h("div.columns", editor?.element, h("div.results", results(run, wayTo))));
  };
  if (open) draw();
  else fold.addEventListener("toggle", draw, { once: true });
  return fold;
}

const noteworthy = runs.filter((run) => runs.length === 1 || run.status !== "clean" || run.findings.length);
const waivedLast = noteworthy.toSorted((one, other) => (one.status === "waived") - (other.status === "waived"));
const opened = new Set(waivedLast.slice(0, MOST_OPEN));
const notice = (line) => h("li", line);
fill(
  document.querySelector("main"),
  h("h1", summary),
  notices.length > 0 && panel("Notices", h("ul.notices.padded", notices.map(notice))),
  runs.map((run) => runView(run, opened.has(run))),
);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintAll);
