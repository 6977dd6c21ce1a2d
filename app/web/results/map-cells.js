// Lays a buffer's coverage out as cells. The work is bounded by the server's 1,024 cells, whatever the buffer's size.
import { count, exactNumber, span } from "../core/format.js";

const MOST_ROWS_DOWN = 64;
const EXTENTS = ["none", "some", "all"];

/** A strip is a grid of one column, and a long, narrow grid is laid on its side, as a strip is. */
function upright({ elements, cell, read, written }) {
  const [rows, columns] = elements;
  if (rows > 1) return { rows, columns, cell, read, written, across: columns === 1 || read.length > MOST_ROWS_DOWN };
  return {
    rows: columns,
    columns: 1,
    cell: cell.toReversed(),
    read: [...(read[0] ?? "")],
    written: [...(written[0] ?? "")],
    across: true,
  };
}

/** The rows of each line of cells beyond an end, nearest first. If they do not all fit, the last stands for the rest. */
function linesBeyond(rowsReached, rowsPerLine, most) {
  const needed = Math.ceil(rowsReached / rowsPerLine);
  const lines = Array.from({ length: Math.min(needed, most) }, (_, i) => ({
    from: i * rowsPerLine,
    to: (i + 1) * rowsPerLine - 1,
  }));
  if (needed > most) Object.assign(lines.at(-1), { to: rowsReached - 1, cut: true });
  return lines;
}

function overrunIn(overruns, [top, bottom], [left, right], columns) {
  const meets = ({ first_index: first, last_index: last }) => {
    const row = Math.max(top, Math.ceil((first - right) / columns));
    return row <= bottom && row * columns + left <= last;
  };
  const met = overruns.filter(meets);
  return met.find(({ access }) => access === "write") ?? met[0];
}

/** `blank` is the look of a cell that nothing touched: "unwritten", "untouched" or "unrecorded". */
export function layOut({ map, elements }, blank) {
  const { rows, columns, cell, read, written, across } = upright(map);
  const width = Math.max(columns, 1);
  const step = cell[0];
  // A wild index may be too large for a number, and then comes as its digits.
  const overruns = map.overruns.map(({ access, first_index: first, last_index: last }) => ({
    access,
    first_index: Number(exactNumber(first)),
    last_index: Number(exactNumber(last)),
  }));
  const lowest = Math.min(0, ...overruns.map((each) => each.first_index));
  const highest = Math.max(elements - 1, ...overruns.map((each) => each.last_index));
  const most = Math.max(4, Math.ceil(read.length / 2));
  const end = elements ? rows : 0;
  const before = linesBeyond(Math.ceil(-lowest / width), step, most).reverse();
  const after = linesBeyond(Math.ceil((highest + 1 - elements) / width), step, most);
  const lines = [
    ...before.map(({ from, to, cut }) => ({ zone: "before", rows: [-1 - to, -1 - from], cut })),
    ...read.map((_, at) => ({ zone: "inside", rows: [at * step, Math.min((at + 1) * step, rows) - 1], at })),
    ...after.map(({ from, to, cut }) => ({ zone: "after", rows: [end + from, end + to], cut })),
  ];
  const lanes = Math.ceil(width / cell[1]);

  const cellOf = (line, lane) => {
    const place = {
      zone: line.zone,
      cut: line.cut,
      rows: line.rows,
      columns: [lane * cell[1], Math.min((lane + 1) * cell[1], width) - 1],
    };
    if (line.zone !== "inside") {
      const overrun = overrunIn(overruns, place.rows, place.columns, width);
      return { ...place, overrun, look: overrun && `overrun-${overrun.access}` };
    }
    const [r, w] = [read, written].map((digits) => Number(digits[line.at][lane]));
    const look = w ? (r ? "both" : "written") : r ? "read" : blank;
    return { ...place, read: r, written: w, look, partial: (w || r) === 1 };
  };
  return {
    cells: lines.map((line) => Array.from({ length: lanes }, (_, lane) => cellOf(line, lane))),
    zones: { before: before.length, inside: read.length, after: after.length },
    ...{ lanes, across, width, blank, lowest, highest, elements },
  };
}

function usage(cell, blank) {
  if (cell.zone !== "inside") {
    const side = cell.zone === "before" ? "before the start" : "past the end";
    return cell.overrun ? `${side}, in the span of a bad ${cell.overrun.access}` : `${side}, not reached`;
  }
  if (blank === "unrecorded") return "inside the buffer";
  const done = ["read", "written"]
    .filter((verb) => cell[verb])
    .map((verb) => (EXTENTS[cell[verb]] === "some" ? `partly ${verb}` : verb));
  if (!cell.written && blank === "unwritten") done.push("never written");
  return done.join(", ") || "not touched";
}

/** Of a cell that an overrun meets: only the rows, and in a single row the columns, that lie in its span. */
function withinSpan({ rows: [top, bottom], columns: [left, right], overrun }, width) {
  const { first_index: lowest = -Infinity, last_index: highest = Infinity } = overrun ?? {};
  const rows = [
    Math.max(top, Math.ceil((lowest - right) / width)),
    Math.min(bottom, Math.floor((highest - left) / width)),
  ];
  const [first, last] = [Math.max(rows[0] * width + left, lowest), Math.min(rows[1] * width + right, highest)];
  const columns = rows[0] === rows[1] ? [first, last].map((index) => index - rows[0] * width) : [left, right];
  // Adding 0 turns -0 into 0.
  return { rows: rows.map((row) => row + 0), columns, first, last };
}

export function describe(cell, { width, blank }) {
  const { rows, columns, first, last } = withinSpan(cell, width);
  const named = (noun, [from, to]) => `${noun}${from === to ? "" : "s"} ${span(from, to)}`;
  const place = `${named("row", rows)}, ${named("column", columns)}`;
  const contiguous = rows[0] === rows[1] || width === 1;
  const index = contiguous ? named("element", [first, last]) : `from element ${count(first)}`;
  return `${index}${width > 1 ? ` (${place})` : ""}: ${usage(cell, blank)}`;
}
