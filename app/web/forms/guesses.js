// First arguments for a kernel, from its signature alone, in the manner of `fencepost init`.
import { product } from "../core/format.js";
import { listOf } from "../core/json.js";

const SIDES = { 1: 64, 2: 8, 3: 4 };
const STARTS_AT_ZERO = /offset|(^|_)(off|start|first|begin|base|pad|padding)(_|$)/i;
const CHANNEL_TYPES = { float32: "float", float16: "half_float", int32: "signed_int32", uint32: "unsigned_int32" };

const isFloat = (dtype) => dtype.startsWith("float");
const itemBytes = (dtype) => (dtype.match(/\d+/)?.[0] ?? 8) / 8;

// An integer may well be an index.
const randomFill = (dtype, side) => ({ kind: "random", ...(!isFloat(dtype) && { low: 0, high: Math.min(side, 100) }) });

function scalar({ name, dtype }, side) {
  if (isFloat(dtype) || itemBytes(dtype) === 1) return 1;
  return STARTS_AT_ZERO.test(name) ? 0 : side;
}

export function guessRange({ required_local_size: required, dimensions }) {
  if (!required) return Array(dimensions).fill(SIDES[dimensions]);
  return required.slice(0, Math.max(dimensions, required.findLastIndex((size) => size > 1) + 1));
}

export function guessArgument(parameter, globalSize) {
  const range = listOf(globalSize).length && globalSize.every(Number.isInteger) ? globalSize : [SIDES[1]];
  const side = Math.min(...range);
  switch (parameter.kind) {
    case "buffer": {
      const raw = !parameter.dtype || parameter.dtype === "bool";
      const dtype = raw ? "uint8" : parameter.dtype;
      const each = (parameter.size || 4) / itemBytes(dtype);
      const shape = [...range.toReversed(), ...(each > 1 ? [each] : [])];
      const fill = raw ? { kind: "constant", value: 0 } : randomFill(dtype, side);
      return { role: parameter.const ? "input" : "inout", dtype, shape, fill };
    }
    case "image": {
      const dtype = parameter.dtype ?? "float32";
      const [, axes = 2, layers] = parameter.type?.match(/image(\d)d(_array)?/) ?? [];
      const shape = [...Array(Number(axes) + Boolean(layers)).fill(side), 4];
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
      return { value: scalar(parameter, side) };
    case "vector":
      return { value: Array(parameter.lanes).fill(scalar(parameter, side)) };
    case "struct":
      return { base64: btoa("\0".repeat(parameter.size)) };
    case "sampler":
      return { sampler: { normalized: false, addressing: "clamp_to_edge", filter: "nearest" } };
    default:
      return {};
  }
}
