import { h, panel } from "../core/dom.js";
import { duration, number, plural } from "../core/format.js";
import { findingsPanel, problemList } from "./findings.js";
import { bufferMaps } from "./map.js";
import { tensorPanel } from "./values.js";

export const STATUSES = {
  clean: ["ok", "✓ Clean", "Every access was checked and passed."],
  no_fault_found: ["ok", "✓ No fault found", "Not every point was covered."],
  faults: ["error", "✕ Faults", ""],
  incomplete: ["warning", "! Incomplete", "Some of it could not be checked."],
  waived: ["warning", "– Waived", "An error was ignored."],
  unchecked: ["plain", "○ Unchecked", "Checks were off."],
};
const FAILURES = {
  build_failed: "It does not compile",
  no_server: "No answer",
  unauthorized: "A key is needed",
  kernel_timeout: "Timed out",
  kernel_crashed: "Crashed",
};

export const verdict = (tone, title, detail, ...rest) =>
  h(`section.verdict.${tone}`, h("div", h("strong", title), " ", h("span", detail)), rest);

export function outdated(fresh) {
  const was = fresh.querySelector("strong").textContent.replace(/^\W+/, "");
  const detail = `The request was edited since this run (${was}). Run it again.`;
  return verdict("stale", "Out of date", detail, fresh.querySelector(".facts"));
}

/** The verdict of a status, with a count of the findings, and a list of facts by name. */
export function statusVerdict(status, findings, facts) {
  const [tone, title, meaning] = STATUSES[status];
  const tally = ["error", "warning"]
    .map((severity) => [findings.filter((finding) => finding.severity === severity).length, severity])
    .filter(([found]) => found)
    .map(([found, severity]) => plural(found, severity))
    .join(", ");
  const list = h(
    "dl.facts",
    Object.entries(facts).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
  return verdict(tone, title, [meaning, tally].filter(Boolean).join(" "), list);
}

/** Each of `expected` is the `{node, buffer}` of an argument with an `expect`. */
function matches(expected, findings) {
  const differs = ({ node, buffer }) =>
    findings.some((each) => each.kind === "reference_mismatch" && each.node === node && each.buffer === buffer);
  const name = ({ node, buffer }) => (node ? `${node}'s ${buffer}` : buffer);
  return expected.map((each) => `${name(each)} ${differs(each) ? "differs" : "matches"}`).join(", ");
}

function summary({ diagnostics, timing, device, verify, launch }, expected) {
  const facts = {
    ...(expected.length && { expect: matches(expected, diagnostics.findings) }),
    kernel: duration(timing.kernel_ms),
    build: timing.build_ms ? duration(timing.build_ms) : "cached",
    total: duration(timing.total_ms),
    checks: diagnostics.checks,
    ...(launch && { local_size: launch.local_size.join(", ") }),
    ...(launch?.sub_group_size && { sub_group_size: launch.sub_group_size }),
    ...(verify && { reference: `${verify.passed ? "matches" : "differs"}, off by ${number(verify.max_abs_error)}` }),
    device: device.name,
  };
  return statusVerdict(diagnostics.status, diagnostics.findings, facts);
}

/** `onFetch` runs again, for the values of outputs that came as summaries. */
export function report(reply, options) {
  const { wayTo, produced = Object.keys(reply.outputs), expected = [], extra, mapped = true, onFetch } = options;
  const dropped = reply.printf_dropped_bytes && `\n… and ${plural(reply.printf_dropped_bytes, "more byte")}`;
  return [
    summary(reply, expected),
    findingsPanel(reply.diagnostics, wayTo),
    extra,
    mapped && bufferMaps(reply.diagnostics, produced),
    tensorPanel("Outputs", reply.outputs, onFetch),
    tensorPanel("Gradients", reply.gradients, onFetch),
    reply.printf && panel("Printed", h("pre.padded.scroller", { tabindex: 0 }, reply.printf, dropped)),
  ];
}

export function refusal(problems, wayTo) {
  const title = FAILURES[problems[0].code] ?? "Refused";
  return [verdict("error", `✕ ${title}`, "There are no results."), panel("Problems", problemList(problems, wayTo))];
}
