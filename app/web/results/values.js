// A tensor's values, as a table or a heat map of its last two axes.
import { button, download, fill, h, panel, region } from "../core/dom.js";
import { count, exactNumber, number, product, shapeText } from "../core/format.js";
import { bytesOfBase64, bytesOfList, npyBlob, valuesOfBytes } from "../core/npy.js";
import { canvas, colour, evenEdges, plot } from "./canvas.js";

const TABLE = { rows: 64, columns: 32 };
const HEAT = { rows: 96, columns: 192 };
const ROW_OF_VECTOR = 8;
const MOST_FOR_TABLE = 256;

const numeric = (value) => Number(value?.rawJSON ?? value);
const range = (length) => Array.from({ length }, (_, i) => i);

/** An element of a typed array, as a reply's list would have it: a float32 with the fewest digits that identify it. */
function asListed(value, dtype) {
  if (dtype === "bool") return value === undefined ? value : Boolean(value);
  if ((dtype !== "float32" && dtype !== "float16") || !Number.isFinite(value) || !value) return value;
  const rounded = range(9).map((digits) => Number(value.toPrecision(digits + 1)));
  return rounded.find((each) => Math.fround(each) === Math.fround(value));
}

function summarise({ data, dtype }) {
  let [min, max, sum, finite] = [Infinity, -Infinity, 0, 0];
  for (const item of data) {
    const value = numeric(item);
    if (Number.isFinite(value))
      [min, max, sum, finite] = [Math.min(min, value), Math.max(max, value), sum + value, finite + 1];
  }
  if (dtype.startsWith("float")) [min, max] = [min, max].map((end) => asListed(end, dtype));
  return { ...(finite && { min, max, mean: sum / finite }), non_finite: data.length - finite };
}

function summaryText({ non_finite: others, ...figures }, dtype) {
  const known = ["min", "max", "mean"]
    .filter((key) => figures[key] != null)
    .map((key) => `${key} ${number(figures[key], key === "mean" ? undefined : dtype)}`);
  return [...known, ...(others ? [`${count(others)} not finite`] : [])].join(" · ");
}

/** The last two axes at the indices `leading`. A vector is folded into rows of `fold`. */
function planeOf({ dtype, shape, data }, leading, fold) {
  const flat = shape.length < 2;
  const columns = flat ? Math.min(data.length, fold) : shape.at(-1);
  const rows = flat ? Math.ceil(data.length / columns) : shape.at(-2);
  const offset = leading.reduce((total, index, axis) => total * shape[axis] + index, 0) * rows * columns;
  return {
    dtype,
    rows,
    columns,
    flat,
    size: data.length,
    at(row, column) {
      const value = data[offset + row * columns + column];
      return Array.isArray(data) ? value : asListed(value, dtype);
    },
    rowLabel: (row) => (flat ? row * columns : row),
    index: (row, column) => shapeText(flat ? [row * columns + column] : [...leading, row, column]),
  };
}

/** `corner` is the first row and column to show. */
function page(plane, name, corner) {
  const from = (key) => range(Math.min(plane[key] - corner[key], TABLE[key])).map((i) => corner[key] + i);
  const [rows, columns] = ["rows", "columns"].map(from);
  const cell = (value) =>
    value === undefined ? h("td") : h("td", { title: exactNumber(value) }, number(value, plane.dtype));
  const head = h(
    "tr",
    h("td"),
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const line = (row) =>
    h(
      "tr",
      h("th", { scope: "row" }, plane.rowLabel(row)),
      columns.map((column) => cell(plane.at(row, column))),
    );
  return h(
    "div.scroller",
    { tabindex: 0, role: "group", "aria-label": `Values of ${name}` },
    h("table.values", h("thead", head), h("tbody", rows.map(line))),
  );
}

/** Moves `corner[key]` by pages, or to an index that is typed. A vector's rows are counted in elements. */
function pager(plane, key, corner, onMove) {
  const [noun, scale] = plane.flat ? ["element", plane.columns] : [key.slice(0, -1), 1];
  const total = plane.flat ? plane.size : plane[key];
  const move = (to) => {
    corner[key] = Math.min(Math.max(Math.floor(to), 0), plane[key] - 1);
    [back.disabled, on.disabled] = [corner[key] === 0, corner[key] + TABLE[key] >= plane[key]];
    input.value = corner[key] * scale;
  };
  const step = (sign, word, by) =>
    button(sign, () => (move(corner[key] + by), onMove()), { "aria-label": `${word} ${noun}s` });
  const [back, on] = [step("‹", "Earlier", -TABLE[key]), step("›", "Later", TABLE[key])];
  const onchange = () => (move(input.valueAsNumber / scale || 0), onMove());
  const input = h("input.index", { type: "number", min: 0, max: total - 1, step: scale, onchange });
  move(corner[key]);
  return h(
    "div.pager",
    h("div.segments", back, on),
    h("label", `from ${noun}`, input),
    h("small", `of ${count(total)}`),
  );
}

function table(plane, name, corner) {
  const holder = h("div", page(plane, name, corner));
  const onMove = () => fill(holder, page(plane, name, corner));
  const pagers = Object.keys(TABLE).map((key) => plane[key] > TABLE[key] && pager(plane, key, corner, onMove));
  return [pagers.some(Boolean) && h("div.values-bar", pagers), holder];
}

function heatMap(plane, name, { min = 0, max = 0 }) {
  const [rows, columns] = [Math.min(plane.rows, HEAT.rows), Math.min(plane.columns, HEAT.columns)];
  const source = (x, y) => [Math.floor((y * plane.rows) / rows), Math.floor((x * plane.columns) / columns)];
  const shader = () => {
    const [low, high] = ["heat-low", "heat-high"].map((end) =>
      colour(end)
        .match(/[\d.]+/g)
        .map(Number),
    );
    return (part) => `rgb(${low.map((from, i) => Math.round(from + (high[i] - from) * part))})`;
  };
  const draw = (context, width, height) => {
    const [shade, alarm] = [shader(), colour("error")];
    for (const y of range(rows)) {
      for (const x of range(columns)) {
        const item = plane.at(...source(x, y));
        if (item === undefined) continue;
        const [left, right] = [x, x + 1].map((edge) => Math.round((edge * width) / columns));
        const [top, bottom] = [y, y + 1].map((edge) => Math.round((edge * height) / rows));
        const finite = Number.isFinite(numeric(item));
        // Half a cell, so that its colour is not all that sets it apart.
        const inset = finite ? 0 : (bottom - top) / 4;
        context.fillStyle = finite ? shade(max > min ? (numeric(item) - min) / (max - min) : 0.5) : alarm;
        context.fillRect(left, top + inset, right - left, bottom - top - 2 * inset);
      }
    }
  };
  const drawScale = (context, width, height) => {
    const shade = shader();
    for (const x of range(width)) {
      context.fillStyle = shade(x / width);
      context.fillRect(x, 0, 1, height);
    }
  };
  const describe = (x, y) => {
    const value = plane.at(...source(x, y));
    return value === undefined ? "" : `${plane.index(...source(x, y))} = ${exactNumber(value)}`;
  };
  const sampled = [
    rows < plane.rows && `${rows} of ${plane.rows} rows`,
    columns < plane.columns && `${columns} of ${plane.columns} columns`,
  ].filter(Boolean);
  const hint = sampled.length ? `Shows ${sampled.join(" and ")}, evenly spaced.` : "";
  const { frame, readout } = plot(draw, {
    xs: evenEdges(columns),
    ys: evenEdges(rows),
    describe,
    label: `Heat map of ${name}`,
    hint,
  });
  Object.assign(frame.style, { height: `${Math.min(rows * 24, 200)}px`, maxWidth: `${columns * 32}px` });
  const [low, high] = [min, max].map((end) => number(end, plane.dtype));
  return [frame, h("div.heat-scale", low, canvas(drawScale, { "aria-hidden": "true" }), high, readout)];
}

function explorer(name, tensor, summary, save) {
  const corner = { rows: 0, columns: 0 };
  const leading = tensor.shape.slice(0, -2).map(() => 0);
  const body = h("div.values-body");
  let mode = tensor.data.length <= MOST_FOR_TABLE ? "Table" : "Heat map";
  const isIndex = (axis) => Number.isInteger(leading[axis]) && leading[axis] >= 0 && leading[axis] < tensor.shape[axis];
  const draw = () => {
    const wrong = leading.findIndex((_, axis) => !isIndex(axis));
    if (wrong >= 0) return fill(body, h("p.problem", `Axis ${wrong} has the indices 0 to ${tensor.shape[wrong] - 1}.`));
    const fold = mode === "Table" ? ROW_OF_VECTOR : Math.max(64, 2 ** Math.ceil(Math.log2(tensor.data.length) / 2 + 1));
    const plane = planeOf(tensor, leading, fold);
    fill(body, mode === "Table" ? table(plane, name, corner) : heatMap(plane, name, summary));
  };
  const modes = region(h("div.segments"), (refresh) => {
    const choose = (label) => () => ((mode = label), refresh(), draw());
    return ["Table", "Heat map"].map((label) =>
      button(label, choose(label), { name: label, "aria-pressed": String(mode === label) }),
    );
  });
  const stepper = (axis) => {
    const last = tensor.shape[axis] - 1;
    const oninput = ({ target }) => {
      leading[axis] = target.valueAsNumber;
      target.ariaInvalid = isIndex(axis) ? null : "true";
      draw();
    };
    return last > 0 && h("label", `axis ${axis}`, h("input", { type: "number", min: 0, max: last, value: 0, oninput }));
  };
  draw();
  const saver = button("Save .npy", save, { class: "saves", "aria-label": `Save ${name} as .npy` });
  return [h("div.values-bar", modes, range(leading.length).map(stepper), saver), body];
}

function tensorView(name, { dtype, shape, base64, ...given }, onFetch) {
  const bytes = base64 == null ? undefined : bytesOfBase64(base64);
  const tensor = { dtype, shape, data: bytes ? valuesOfBytes(bytes, dtype) : given.data };
  const summary = tensor.data ? summarise(tensor) : given.summary;
  const facts = [`${dtype} ${shapeText(shape)}`, summary && summaryText(summary, dtype)].filter(Boolean).join(" · ");
  const save = () =>
    download(`${name.replace(/[\\/:]/g, "_")}.npy`, npyBlob(tensor, bytes ?? bytesOfList(tensor.data, dtype)));
  const absent = product(shape)
    ? h("div.row", h("small", "Only its summary was fetched."), button("Run again for its values", onFetch))
    : h("small", "It is empty.");
  return h(
    "figure.output",
    { "aria-label": `Output ${name}` },
    h("figcaption", h("code", name), h("small", facts)),
    tensor.data?.length ? explorer(name, tensor, summary, save) : absent,
  );
}

export function tensorPanel(title, tensors = {}, onFetch) {
  const views = Object.entries(tensors).map(([name, tensor]) => tensorView(name, tensor, onFetch));
  return views.length > 0 && panel(title, views);
}
