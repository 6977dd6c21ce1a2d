// A model's inputs: typed, from a .npy file, or made by the page, since the inference protocol has no `fill`.
// An input is `{kind, shape, ...}`, with the settings of each kind that it has had. With no `shape`, that is guessed.
import { Refusal } from "../core/api.js";
import { button, h, region } from "../core/dom.js";
import { count, product, shapeText } from "../core/format.js";
import { isObject, parse } from "../core/json.js";
import { npyValues } from "../core/npy.js";
import { fileNamed, giveFile } from "../core/tensor-files.js";
import { shapeOf } from "../core/tensors.js";
import { pickFileFor, takesTensor } from "../shell/drop.js";
import { field, group, isReadable, select, textField } from "./fields.js";

const MOST_ELEMENTS = 2 ** 23;
const SETTINGS = { random: ["seed", "low", "high"], arange: [], constant: ["value"] };
const KINDS = [...Object.keys(SETTINGS), ["data", "list"], ["file", ".npy file"]];
// The extent of an image's or a volume's axes, by the input's rank.
const SIDES = { 4: 224, 5: 32 };
const SPATIAL = /height|width|(^|_)[hw]$/i;
const NOT_SPATIAL = /batch|seq|len|past|token|time|head|frame/i;

const isFloat = (dtype) => dtype.startsWith("float");
const isFixed = (axis) => Number.isInteger(axis) && axis >= 0;
const datatypeOf = (dtype) => dtype.replace("float", "fp").toUpperCase();
export const dtypeOf = (datatype) => datatype.toLowerCase().replace("fp", "float");
export const hasFixedShape = ({ shape }) => shape?.every(isFixed);

const axesText = ({ shape }) => (shape ? shapeText(shape.map((axis) => (axis === -1 ? "?" : axis))) : "");
export const portText = (port) => `${port.name}: ${port.dtype} ${axesText(port)}`;

function firstExtent({ shape, dtype }, position) {
  const [name, side] = [String(shape[position]), SIDES[shape.length]];
  if (SPATIAL.test(name)) return side ?? SIDES[4];
  if (!side || !position || NOT_SPATIAL.test(name) || !(isFloat(dtype) || dtype === "uint8")) return 1;
  const hasChannelsLast = isFixed(shape.at(-1)) && shape.at(-1) <= 4;
  return /chan|^c$/i.test(name) || (position === 1 && !hasChannelsLast) ? 3 : side;
}

/** Values with too few axes get leading ones, and a flat list is folded where only one shape can be meant. */
function fitted(shape, { shape: axes }) {
  if (!axes) return shape;
  if (!axes.length && product(shape) === 1) return [];
  if (shape.length >= axes.length) return shape;
  const padded = [...Array(axes.length - shape.length).fill(1), ...shape];
  if (padded.every((extent, i) => !isFixed(axes[i]) || axes[i] === extent)) return padded;
  const [rest, dynamic] = [
    product(shape) / product(axes.filter(isFixed)),
    axes.filter((axis) => !isFixed(axis)).length,
  ];
  const folds = shape.length === 1 && (dynamic === 1 ? Number.isInteger(rest) : !dynamic && rest === 1);
  return folds ? axes.map((axis) => (isFixed(axis) ? axis : rest)) : shape;
}

function givenShape(port, input, work) {
  if (input.kind in SETTINGS) return input.shape;
  const shape = input.kind === "file" ? fileNamed(input.file, work)?.shape : shapeOf({ data: input.data });
  return shape && fitted(shape, port);
}

/** Each input's shape. A guess gives a named axis the extent that it has in another input. */
export function shapesOf(ports, inputs, work) {
  const given = ports.map((port, i) => givenShape(port, inputs[i], work));
  const named = new Map();
  ports.forEach(({ shape = [] }, i) => {
    if (Array.isArray(given[i]) && given[i].length === shape.length)
      shape.forEach((axis, at) => typeof axis === "string" && named.set(axis, given[i][at]));
  });
  const guess = (port) =>
    (port.shape ?? [1]).map((axis, at) => {
      if (isFixed(axis)) return axis;
      if (typeof axis === "string" && !named.has(axis)) named.set(axis, firstExtent(port, at));
      return named.get(axis) ?? firstExtent(port, at);
    });
  return ports.map((port, i) => given[i] ?? guess(port));
}

export function useInputFile(work, input, entry) {
  input.kind = "file";
  giveFile(work, [input], entry);
}

// Integers are often indices or masks, for which 0 and 1 are the likeliest to be valid.
const defaultsOf = (dtype) => ({ seed: 0, low: isFloat(dtype) ? -1 : 0, high: isFloat(dtype) ? 1 : 2, value: 0 });

/** `shapeNow()` gives the shape that would be sent. The row's `showShape()` says it again. */
export function inputRow(port, input, i, work, shapeNow) {
  const at = ["inputs", i];
  const defaults = defaultsOf(port.dtype);
  const setting = (key) => textField(input, key, at, { size: "tiny", placeholder: String(defaults[key]) });
  const element = takesTensor(h("div.contents.tensor"), (entry) => useInputFile(work, input, entry));
  const values = () => {
    if (input.kind === "data")
      return textField(input, "data", at, { size: "wide", placeholder: "1 2 3", check: isReadable });
    if (input.kind !== "file") return h("div.fields", SETTINGS[input.kind].map(setting));
    const label = fileNamed(input.file, work) ? input.file : `Choose ${input.file || "a file"}…`;
    const chooser = button(label, () => pickFileFor(element, ".npy"));
    return field("file", chooser, [...at, "file"], { size: "wide" });
  };
  const showShape = () => (element.querySelector("input").placeholder = [shapeNow()].flat().join(", "));
  const controls = region(element, (refresh) => {
    const isMade = input.kind in SETTINGS;
    const shape = textField(isMade ? input : {}, "shape", at, { codec: "list", size: "medium" });
    shape.querySelector("input").disabled = !isMade;
    const kinds = select(KINDS, input.kind, (kind) => ((input.kind = kind), refresh()));
    return [shape, field("values", kinds, [...at, "kind"]), values()];
  });
  showShape();
  const row = group([h("code", port.name), h("small", port.dtype), h("small", axesText(port))], at, controls);
  return Object.assign(row, { showShape });
}

/** A linear congruential generator, so that a seed gives the same values each time. */
function uniform(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

function generated(dtype, { kind, ...given }, length, refuse) {
  const settings = { ...defaultsOf(dtype), ...given };
  const { seed, low, high, value } = settings;
  for (const key of kind === "random" ? SETTINGS.random : []) {
    if (typeof settings[key] !== "number") throw refuse(key, "must be a number");
  }
  if (kind === "constant" && (Array.isArray(value) || isObject(value) || isReadable(value)))
    throw refuse("value", "must be a number");
  if (kind === "random" && low > high) throw refuse("low", `must not be above high, which is ${high}`);
  const next = uniform(seed);
  const round = isFloat(dtype) ? (drawn) => Number(drawn.toPrecision(4)) : Math.floor;
  const makers = { random: () => round(low + (high - low) * next()), arange: (_, i) => i, constant: () => value };
  const data = Array.from({ length }, makers[kind]);
  return dtype === "bool" ? data.map(Boolean) : data;
}

/** As JSON can hold it. */
function listed(value) {
  if (typeof value === "bigint") return parse(String(value));
  return Object.is(value, -0) ? parse("-0.0") : Number.isFinite(value) ? value : String(value);
}

/** An input of an inference request. */
export async function inputTensor({ name, dtype }, input, shape, i, work) {
  const refuse = (key, message) => Refusal.of("invalid_request", `${name}'s ${key} ${message}`, ["inputs", i, key]);
  const file = fileNamed(input.file, work);
  if (input.kind === "file" && !file) throw refuse("file", "is missing. Drop a .npy file on its row");
  if (input.kind === "data" && input.data == null) throw refuse("data", "is empty");
  if (!Array.isArray(shape) || !shape.every(isFixed)) throw refuse("shape", "must be a list of whole numbers");
  if (product(shape) > MOST_ELEMENTS)
    throw refuse("shape", `has more than the ${count(MOST_ELEMENTS)} elements that this page sends`);
  let data;
  if (input.kind === "file") data = Array.from(await npyValues(file.blob, input.file), listed);
  else if (input.kind === "data") {
    const lengths = shapeOf({ data: input.data });
    const isEven = (level, axis) =>
      Array.isArray(level)
        ? level.length === lengths[axis] && level.every((each) => isEven(each, axis + 1))
        : axis === lengths.length;
    if (!isEven(input.data, 0)) throw refuse("data", "has lists of different lengths");
    data = [input.data].flat(Infinity);
  } else data = generated(dtype, input, product(shape), refuse);
  return { name, shape, datatype: datatypeOf(dtype), data };
}

/** The input that gives what one of a request has, if that has its values as a list. */
export function inputFrom({ shape, data }) {
  if (!Array.isArray(shape) || !shape.every(isFixed) || !Array.isArray(data)) return undefined;
  let level = data.flat(Infinity);
  if (level.length !== product(shape)) return undefined;
  for (const extent of shape.slice(1).reverse()) {
    const items = level;
    level = Array.from({ length: items.length / extent || 0 }, (_, i) => items.slice(i * extent, (i + 1) * extent));
  }
  return level.length ? { kind: "data", data: level } : { kind: "arange", shape };
}
