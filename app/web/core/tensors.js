import { product } from "./format.js";
import { fileNamed } from "./tensor-files.js";

export const DTYPES = "float32 float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool".split(" ");
export const VALUE_SOURCES = ["data", "base64", "fill", "file"];
const MOST_VALUES = 2 ** 20;

/** As far as the request tells it. */
export function shapeOf(tensor) {
  if (Array.isArray(tensor?.shape)) return tensor.shape;
  if (tensor?.data === undefined) return fileNamed(tensor?.file)?.shape;
  const shape = [];
  for (let level = tensor.data; Array.isArray(level); level = level[0]) shape.push(level.length);
  return shape;
}

/** Asks for summaries where the values would swamp the page, unless the request itself says what it wants. */
export function sparing(request, outputs) {
  const total = outputs.reduce((sum, tensor) => sum + product(shapeOf(tensor) ?? []), 0);
  return total > MOST_VALUES ? { returns: "summary", ...request } : request;
}
