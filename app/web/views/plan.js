import { isUnjudged } from "../core/api.js";
import { h, panel } from "../core/dom.js";
import { bytes, plural, shapeText } from "../core/format.js";
import { problemList } from "../results/findings.js";

/** What `validate` says of an op or a graph, as it is typed. */
export function planPanel(validation, problems, wayTo, drawing) {
  const outputs = Object.entries(validation?.outputs ?? {}).map(([name, { dtype, shape }]) =>
    h("code", `${name}: ${dtype} ${shapeText(shape)}`),
  );
  const kernels =
    validation?.launches && `${plural(validation.launches.length, "kernel")}, ${bytes(validation.device_bytes)}`;
  const verdict = problems.length ? h("span.badge.error", "✕ invalid") : h("span.badge.ok", "✓ valid");
  const badge = isUnjudged(problems) ? h("span.badge.warning", "! not checked") : verdict;
  return panel(
    "Plan",
    h("div.row.padded.plan", badge, outputs, kernels && h("small", kernels)),
    drawing,
    validation?.findings.map(({ message }) =>
      h("p.padded.caution", h("span.badge.warning", "! warning"), " ", message),
    ),
    problems.length > 0 && h("div.complaint", problemList(problems, wayTo)),
  );
}
