// First arguments for a kernel, in the manner of `fencepost init`: from its signature, and from any .npy file.
// What is guessed is marked among the inactive values. It follows a new file or signature until the user changes it.
import { product } from "../core/format.js";
import { inactiveOf } from "../core/inactive.js";
import { listOf } from "../core/json.js";
import { itemBytes } from "../core/npy.js";
import { fileNamed } from "../core/tensor-files.js";

export const GUESSED = "guessed";
const FOLLOWING = ["shape", "fill", "value", "local_bytes"];
const SIDES = { 1: 64, 2: 8, 3: 4 };
const STARTS_AT_ZERO = /offset|(^|_)(off|start|first|begin|base|pad|padding)(_|$)/i;
const STEPS_BY_ONE = /(^|_)(inc[a-z]?|dilation)(_|$)/i;
// The names of an axis's extent, from the last axis back.
const AXIS_NAMES = [/width|col|pitch|^(w|nx|ld[a-z]?)$/i, /height|row|^(h|ny|m)$/i, /depth|^(d|nz)$/i];
const TOTAL = /count|len|size|total|num|elem|^n$/i;
const CHANNEL_TYPES = { float32: "float", float16: "half_float", int32: "signed_int32", uint32: "unsigned_int32" };

const isFloat = (dtype) => dtype.startsWith("float");

// An integer may well be an index.
const randomFill = (dtype, side) => ({ kind: "random", ...(!isFloat(dtype) && { low: 0, high: Math.min(side, 100) }) });

function scalar({ name, dtype }, shape, isFlat) {
  if (isFloat(dtype) || itemBytes(dtype) === 1 || STEPS_BY_ONE.test(name)) return 1;
  if (STARTS_AT_ZERO.test(name)) return 0;
  const axis = AXIS_NAMES.findIndex((names) => names.test(name));
  if (axis >= 0 && axis < shape.length) return shape.at(-1 - axis);
  if (/^[nk]$/i.test(name) && !isFlat) return shape.at(-1);
  return TOTAL.test(name) && isFlat ? product(shape) : Math.min(...shape);
}

/** A range with `axes` axes that has a work-item for each element of `shape`. */
function rangeOver(shape, axes) {
  const root = Math.round(shape[0] ** (1 / axes));
  if (shape.length === 1 && root ** axes === shape[0]) return Array(axes).fill(root);
  const range = shape.toReversed();
  return Array.from({ length: axes }, (_, i) => (i < axes - 1 ? (range[i] ?? 1) : product(range.slice(i))));
}

/** `shape` is that of the data that was given, if any was. */
export function guessRange({ required_local_size: required, dimensions }, shape) {
  const axes = Math.max(dimensions, (required ?? []).findLastIndex((size) => size > 1) + 1);
  const range = shape ? rangeOver(shape, axes) : (required?.slice(0, axes) ?? Array(axes).fill(SIDES[axes]));
  return markRange(range.map((size, i) => Math.ceil(size / (required?.[i] ?? 1)) * (required?.[i] ?? 1)));
}

// Typing makes a new list, which has no mark.
export const markRange = (range) => Object.assign(inactiveOf(range), { [GUESSED]: true }) && range;

export function markArgument(argument, keys = FOLLOWING) {
  const texts = keys.filter((key) => key in argument).map((key) => [key, JSON.stringify(argument[key])]);
  inactiveOf(argument)[GUESSED] = Object.fromEntries(texts);
  return argument;
}

/** That of the largest file, counted in its parameter's elements or pixels. */
function givenShape({ args }, { parameters }, work) {
  const shapes = args.map(({ name, file, expect, image }) => {
    const [given, parameter] = [fileNamed(file ?? expect?.file, work), parameters.find((each) => each.name === name)];
    if (!given?.shape.length || !parameter) return [0];
    const [outer, last] = [given.shape.slice(0, -1), given.shape.at(-1)];
    if (image) return given.shape.length > Number(parameter.type.match(/\d/)) && last <= 4 ? outer : given.shape;
    const each = Math.max(parameter.size / itemBytes(given.dtype), 1);
    return each > 1 && last === each && outer.length ? outer : [...outer, Math.floor(last / each)];
  });
  return shapes.filter(product).sort((one, other) => product(other) - product(one))[0];
}

/** Guesses again what the user has left alone, if there is a file to go by or the range no longer suits the kernel. */
export function followGuesses(request, signature, work) {
  const [range, shape] = [request.global_size, givenShape(request, signature, work)];
  const isGuess = Array.isArray(range) && inactiveOf(range)[GUESSED] && !request.local_size && !request.global_offset;
  const fresh = guessRange(signature, shape);
  const suits = () =>
    range.length === fresh.length && !signature.required_local_size?.some((size, i) => range[i] % size);
  if (isGuess && (shape || !suits())) request.global_size = fresh;
  else if (!shape) return;
  for (const argument of request.args) {
    const [marks, parameter] = [
      inactiveOf(argument)[GUESSED],
      signature.parameters.find(({ name }) => name === argument.name),
    ];
    if (!marks || !parameter) continue;
    const guess = guessArgument(parameter, request.global_size, shape);
    if (guess.shape) guess.shape = fileNamed(argument.expect?.file, work)?.shape.slice() ?? guess.shape;
    for (const key of Object.keys(marks).filter(
      (each) => each in guess && marks[each] === JSON.stringify(argument[each]),
    ))
      marks[key] = JSON.stringify((argument[key] = guess[key]));
  }
}

export function guessArgument(parameter, globalSize, given) {
  const range = listOf(globalSize).length && globalSize.every(Number.isInteger) ? globalSize : [SIDES[1]];
  const extents = given ?? range.toReversed();
  const side = Math.min(...extents);
  const value = () => scalar(parameter, extents, range.length === 1);
  switch (parameter.kind) {
    case "buffer": {
      const raw = !parameter.dtype || parameter.dtype === "bool";
      const dtype = raw ? "uint8" : parameter.dtype;
      const each = (parameter.size || 4) / itemBytes(dtype);
      const shape = [...extents, ...(each > 1 ? [each] : [])];
      const fill = raw ? { kind: "constant", value: 0 } : randomFill(dtype, side);
      return { role: parameter.const ? "input" : "inout", dtype, shape, fill };
    }
    case "image": {
      const dtype = parameter.dtype ?? "float32";
      const [, axes = 2, layers] = parameter.type?.match(/image(\d)d(_array)?/) ?? [];
      const rank = Number(axes) + Boolean(layers);
      const shape = [...(extents.length === rank ? extents : Array(rank).fill(side)), 4];
      const role = parameter.access === "read_only" ? "input" : "inout";
      return {
        role,
        image: { order: "rgba", type: CHANNEL_TYPES[dtype] },
        dtype,
        shape,
        fill: randomFill(dtype, side),
      };
    }
    case "local":
      return { local_bytes: Math.min(product(range), 256) * (parameter.size || 4) };
    case "scalar":
      return { value: value() };
    case "vector":
      return { value: Array(parameter.lanes).fill(value()) };
    case "struct":
      return { base64: btoa("\0".repeat(parameter.size)) };
    case "sampler":
      return { sampler: { normalized: false, addressing: "clamp_to_edge", filter: "nearest" } };
    default:
      return {};
  }
}
