// The report of `fencepost run --format json`.
import { h, panel } from "../core/dom.js";
import { count, duration, exactNumber, plural } from "../core/format.js";
import { inline } from "../core/json.js";
import { findingsPanel } from "./findings.js";
import { overrunMaps } from "./map.js";
import { table } from "./nodes.js";
import { statusVerdict } from "./report.js";

const MOST_FRAMES = 4;
const OF_THE_HOST = ["read_of_write_only", "mapped_buffer"];

export const isRunReport = (body) => ["command", "launches", "findings", "kernels"].every((key) => key in body);

const launches = (number) => `${count(number)} launch${number === 1 ? "" : "es"}`;

function frameText({ function: name, file, line, module, address }) {
  const place = line ? `${file}:${line}` : `${module}+${address}`;
  return name ? `${name} (${place})` : place;
}

/** From the user's own code outwards, where that can be told from an installed package's. */
function callers(frames) {
  const own = frames.findIndex(({ file }) => file && !/(site|dist)-packages|^\/usr\//.test(file));
  return frames.slice(Math.max(own, 0)).slice(0, MOST_FRAMES).map(frameText).join(", from ");
}

function launchText(kernel, { number, global_size: global, local_size: local, args = [] }) {
  const argument = ({ name, value, bytes }) =>
    bytes != null
      ? `${name}: ${plural(bytes, "byte")}`
      : value == null
        ? name
        : `${name} = ${inline(value, exactNumber)}`;
  const items = global.length > 1 ? `${global.join(" × ")} work-items` : plural(global[0], "work-item");
  const groups = local ? ` in groups of ${local.join(" × ")}` : "";
  return `launch ${number}: ${kernel}(${args.map(argument).join(", ")}), ${items}${groups}`;
}

function context({ kind, kernel, buffer, saved, first_launch: first, host_stack: stack, allocated_at: made, ...rest }) {
  return [
    first && `${rest.launches > 1 ? `In ${launches(rest.launches)}, first in` : "In"} ${launchText(kernel, first)}.`,
    stack?.length && `${first ? "Enqueued" : "Called"} by ${callers(stack)}.`,
    made?.length && `${buffer ?? "The memory"} was allocated by ${callers(made)}.`,
    saved && OF_THE_HOST.includes(kind) && "Its saved launch cannot show this mistake, which is the host's.",
  ].filter(Boolean);
}

/** `launchButton(path)` leads to a finding's saved launch. */
export function runResults(report, launchButton) {
  const { status, findings, launches: counts, checks, devices, exit_code: code } = report;
  const facts = {
    checked: `${count(counts.checked)} of ${launches(counts.seen)}`,
    checks,
    ...(code && { "the program exited with": code }),
    ...(devices.length && { device: devices.join(", ") }),
  };
  const gap = (each) => ({ ...each, reason: each.reason + (each.launches ? ` (${launches(each.launches)})` : "") });
  const shown = {
    findings: findings.map((each) => ({ ...each, context: context(each) })),
    not_checked: report.not_checked.map(gap),
  };
  const list = findingsPanel(shown, () => undefined);
  const entries = list ? list.querySelectorAll(".finding") : [];
  findings.forEach(({ saved }, i) => saved && entries[i].append(h("div.row", launchButton(saved))));
  return [statusVerdict(status, findings, facts), list, overrunMaps(findings)];
}

export function programPanel({ command, kernels, findings }) {
  const row = ({ name, launches: all, checked, kernel_ms: ms }) => {
    const kinds = new Set(findings.filter(({ kernel }) => kernel === name).map(({ kind }) => kind));
    const cells = [`${count(checked)} of ${count(all)}`, duration(ms), [...kinds].join(", ") || "none"];
    return h(
      "tr",
      h("th", { scope: "row" }, h("code", name)),
      cells.map((text) => h("td", text)),
    );
  };
  return panel(
    "Program",
    h("p.padded", h("code", command.join(" "))),
    kernels.length > 0 && table("Kernels", ["Kernel", "Checked", "Time", "Findings"], kernels.map(row)),
  );
}
