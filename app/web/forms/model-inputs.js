// A model's inputs. The inference protocol has no `fill`, so the page makes the values.
import { Refusal } from "../core/api.js";
import { h, region } from "../core/dom.js";
import { count, product, shapeText } from "../core/format.js";
import { field, group, select, textField } from "./fields.js";

const MOST_ELEMENTS = 2 ** 23;
const SETTINGS = { random: ["seed", "low", "high"], arange: [], constant: ["value"] };

const isFloat = (dtype) => dtype.startsWith("float");
const datatypeOf = (dtype) => dtype.replace("float", "fp").toUpperCase();
export const dtypeOf = (datatype) => datatype.toLowerCase().replace("fp", "float");

const axesText = ({ shape }) => (shape ? shapeText(shape.map((axis) => (axis === -1 ? "?" : axis))) : "");
export const portText = (port) => `${port.name}: ${port.dtype} ${axesText(port)}`;

export function firstInput({ shape = [1] }) {
  return { shape: shape.map((axis) => (Number.isInteger(axis) && axis >= 0 ? axis : 1)), kind: "random" };
}

// Integers are often indices or masks, for which 0 and 1 are the likeliest to be valid.
const defaultsOf = (dtype) => ({ seed: 0, low: isFloat(dtype) ? -1 : 0, high: isFloat(dtype) ? 1 : 2, value: 0 });

export function inputRow(port, input, i) {
  const at = ["inputs", i];
  const defaults = defaultsOf(port.dtype);
  const setting = (key) => textField(input, key, at, { size: "tiny", placeholder: String(defaults[key]) });
  const controls = region(h("div.contents"), (refresh) => [
    textField(input, "shape", at, { codec: "list", size: "wide", blank: [] }),
    field(
      "values",
      select(Object.keys(SETTINGS), input.kind, (kind) => ((input.kind = kind), refresh())),
      [...at, "data"],
    ),
    h("div.fields", SETTINGS[input.kind].map(setting)),
  ]);
  return group([h("code", port.name), h("small", port.dtype), h("small", axesText(port))], at, controls);
}

/** A linear congruential generator, so that a seed gives the same values each time. */
function uniform(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

export function generate({ name, dtype }, input, i) {
  const refuse = (key, message) => Refusal.of("invalid_request", `${name}'s ${key} ${message}`, ["inputs", i, key]);
  const { shape, kind, ...given } = input;
  if (!Array.isArray(shape) || !shape.every((axis) => Number.isInteger(axis) && axis >= 0))
    throw refuse("shape", "must be a list of whole numbers");
  if (product(shape) > MOST_ELEMENTS)
    throw refuse("shape", `has more than the ${count(MOST_ELEMENTS)} elements that this page makes`);
  const settings = { ...defaultsOf(dtype), ...given };
  for (const key of SETTINGS[kind]) {
    if (typeof settings[key] !== "number") throw refuse(key, "must be a number");
  }
  const { seed, low, high, value } = settings;
  if (kind === "random" && low > high) throw refuse("low", `must not be above high, which is ${high}`);
  const next = uniform(seed);
  const round = isFloat(dtype) ? (drawn) => Number(drawn.toPrecision(4)) : Math.floor;
  const make = { random: () => round(low + (high - low) * next()), arange: (_, index) => index, constant: () => value }[
    kind
  ];
  const data = Array.from({ length: product(shape) }, make);
  return { name, shape, datatype: datatypeOf(dtype), data: dtype === "bool" ? data.map(Boolean) : data };
}
