import { h, panel } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { colour, evenEdges, plot } from "./canvas.js";
import { describe, layOut } from "./map-cells.js";
import { LOOKS, legend, pattern } from "./map-looks.js";

// So that one stray element beside a million can be seen and pointed at.
const LEAST_ZONE = 0.05;
const LARGEST_CELL = 22;
const MOST_HEIGHT = 220;
const MOST_NARROW = 6;
const MOST_SHOWN = 24;
const OUTLINE_CELLS = 48;

function lineEdges({ before, inside, after }) {
  const total = before + inside + after;
  const share = (lines) => (lines ? Math.max(lines / total, LEAST_ZONE) : 0);
  const [start, end] = [share(before), 1 - share(after)];
  const zone = (lines, from, to) => Array.from({ length: lines }, (_, i) => from + ((to - from) * i) / lines);
  return [...zone(before, 0, start), ...zone(inside, start, end), ...zone(after, end, 1), 1];
}

function painter(layout, edges) {
  const { cells, zones, lanes, across, blank } = layout;
  return (context, width, height) => {
    const [length, breadth] = across ? [width, height] : [height, width];
    const unit = Math.max(1, Math.round(devicePixelRatio));
    const [lineGap, laneGap] = [length / cells.length, breadth / lanes].map((size) => (size >= 8 * unit ? unit : 0));
    const box = (from, to, near, far) =>
      across ? [from, near, to - from, far - near] : [near, from, far - near, to - from];
    const boxOf = (line, lane) => {
      const [from, to] = [line, line + 1].map((edge) => Math.round(edges[edge] * length));
      const [near, far] = [lane, lane + 1].map((edge) => Math.round((edge / lanes) * breadth));
      return box(from, Math.max(to - lineGap, from + 1), near, Math.max(far - laneGap, near + 1));
    };
    const layers = Object.fromEntries(Object.keys(LOOKS).map((look) => [look, []]));
    const halves = [];
    cells.forEach((line, i) =>
      line.forEach(({ look, partial }, lane) => {
        const [x, y, w, tall] = boxOf(i, lane);
        if (look) layers[look].push([x, y, w, tall]);
        if (partial) halves.push([x, y, w, Math.round(tall / 2)]);
      }),
    );
    for (const [look, boxes] of [...Object.entries(layers), [blank, halves]]) {
      if (boxes.length) context.fillStyle = pattern(context, look);
      for (const each of boxes) context.fillRect(...each);
    }

    const rule = (line, thickness) => {
      const at = Math.round(edges[line] * length);
      context.fillRect(...box(at - thickness * unit, at + thickness * unit, 0, breadth));
    };
    context.fillStyle = colour("surface");
    cells.forEach(([{ cut, zone }], i) => cut && rule(zone === "before" ? i + 1 : i, 3));
    context.fillStyle = colour("text");
    if (zones.before) rule(zones.before, 1);
    if (zones.after) rule(zones.before + zones.inside, 1);
  };
}

/** The indices at the buffer's ends, and how far the overruns reach, each over or beside its own zone. */
function ruler({ zones, lowest, highest, elements, across }, edges) {
  const [start, end] = [edges[zones.before], edges[zones.before + zones.inside]];
  const [back, on] = across ? ["←", "→"] : ["↑", "↓"];
  const zone = (kind, share, ...labels) =>
    h(
      `span.${kind}`,
      { style: { flexGrow: share * 100 } },
      labels.map((text) => h("span", text)),
    );
  return h(
    "div.ruler",
    zones.before > 0 && zone("outside", start, `${back} ${count(lowest)}`),
    elements > 0 && zone("inside", end - start, ...new Set(["0", count(elements - 1)])),
    zones.after > 0 && zone("outside.after", 1 - end, `${count(highest)} ${on}`),
  );
}

export function bufferMap(coverage, blank) {
  const layout = layOut(coverage, blank);
  const { cells, lanes, across, width } = layout;
  const { name, elements, read_elements: read, written_elements: written, map } = coverage;
  const grid = width > 1 ? ` as ${map.elements.map(count).join(" × ")}${across ? ", on its side" : ""}` : "";
  const used = blank === "unrecorded" ? [] : [`${count(read)} read, ${count(written)} written`];
  const facts = [`${plural(elements, "element")}${grid}`, ...used];
  const caption = h(
    "figcaption",
    h("code", name),
    map.overruns.length > 0 && h("span.badge.error", "overrun"),
    facts.map((fact) => h("small", fact)),
  );
  if (!cells.length) return h("figure.map", caption);

  const edges = lineEdges(layout.zones);
  const [xs, ys] = across ? [edges, evenEdges(lanes)] : [evenEdges(lanes), edges];
  const { frame, readout } = plot(painter(layout, edges), {
    xs,
    ys,
    describe: (x, y) => describe(across ? cells[x][y] : cells[y][x], layout),
    label: `Map of ${name}: ${facts.join(", ")}`,
  });
  const [wide, tall] = across ? [cells.length, lanes] : [lanes, cells.length];
  frame.style.height = `${across ? Math.min(Math.max(26, tall * 10), 120) : Math.min(tall * LARGEST_CELL, MOST_HEIGHT)}px`;
  const scale = ruler(layout, edges);
  const drawing = h(`div.drawing.${across ? "across" : "down"}`, frame, scale);
  if (across) drawing.style.maxWidth = `${Math.max(wide * 28, 120)}px`;
  else frame.style.flexBasis = `${wide * LARGEST_CELL}px`;
  const narrow = wide <= MOST_NARROW;
  return h(narrow ? "figure.map.narrow" : "figure.map", { "aria-label": name }, caption, drawing, readout);
}

/** Maps of how far each overrun reaches, for a run that did not record what was read and written. */
export function overrunMaps(findings) {
  const overruns = findings.filter(
    (each) => each.kind.startsWith("out_of_bounds") && each.buffer && each.buffer_elements && each.dimension == null,
  );
  const draw = (group) => {
    const [{ kernel, buffer, buffer_elements: elements }] = group;
    const step = Math.ceil(elements / OUTLINE_CELLS);
    const none = ["0".repeat(Math.ceil(elements / step))];
    const spans = group.map((each) => ({ ...each, access: each.kind.endsWith("write") ? "write" : "read" }));
    const map = { elements: [1, elements], cell: [1, step], read: none, written: none, overruns: spans };
    return bufferMap({ name: kernel ? `${buffer} in ${kernel}` : buffer, elements, map }, "unrecorded");
  };
  const groups = [...Map.groupBy(overruns, (each) => [each.kernel, each.buffer, each.buffer_elements].join()).values()];
  const looks = legend(["unrecorded", "overrun-read", "overrun-write"]);
  return groups.length > 0 && panel("Overruns", h("div.maps", groups.map(draw)), looks);
}

/** `produced` names the buffers that the run was to write. Those at fault come first. */
export function bufferMaps({ buffers, findings, checks }, produced) {
  if (!buffers.length) {
    return (
      checks !== "full" && panel("Buffers", h("p.muted.padded", "Maps of what was read and written need checks: full."))
    );
  }
  const blamed = new Set(findings.map((finding) => finding.tensor ?? finding.buffer));
  const rank = ({ name, map }) => (map.overruns.length ? 0 : blamed.has(name) ? 1 : 2);
  const draw = (each) =>
    bufferMap(each, each.written_elements || produced.includes(each.name) ? "unwritten" : "untouched");
  const sorted = buffers.toSorted((one, other) => rank(one) - rank(other));
  const rest = sorted.slice(MOST_SHOWN);
  const fold = h("details.padded", h("summary", `${count(rest.length)} more`));
  fold.addEventListener("toggle", () => fold.append(h("div.maps", rest.map(draw))), { once: true });
  return panel("Buffers", h("div.maps", sorted.slice(0, MOST_SHOWN).map(draw)), rest.length > 0 && fold, legend());
}
