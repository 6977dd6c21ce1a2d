// NumPy's .npy format, and a tensor's values as little-endian bytes.
import { product } from "./format.js";

const KINDS = { b: "bool", i: "int", u: "uint", f: "float" };
const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};
const MOST_HEADER_BYTES = 4096;
const ALIGNMENT = 64;

export const itemBytes = (dtype) => ARRAYS[dtype]?.BYTES_PER_ELEMENT;

// Browsers of 2024 have no Float16Array.
function fromHalf(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const finite = exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NaN : Infinity);
}

/** `value` is a float16 already, to within a float32's digits. */
function toHalf(value) {
  const [sign, size] = [value < 0 || Object.is(value, -0) ? 0x8000 : 0, Math.abs(value)];
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 0x7e00 : sign | 0x7c00;
  const exponent = Math.max(Math.floor(Math.log2(size)), -14);
  return sign | (((exponent + 14) << 10) + Math.round(size * 2 ** (10 - exponent)));
}

export function bytesOfBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** A typed array. `bytes` must have a buffer of their own. */
export function valuesOfBytes(bytes, dtype) {
  const values = new ARRAYS[dtype](bytes.buffer);
  return dtype === "float16" ? Float32Array.from(values, fromHalf) : values;
}

/** `data` is a reply's flat list. */
export function bytesOfList(data, dtype) {
  const convert = dtype.endsWith("int64") ? BigInt : dtype === "float16" ? (each) => toHalf(Number(each)) : Number;
  return new Uint8Array(ARRAYS[dtype].from(data, (each) => convert(each?.rawJSON ?? each)).buffer);
}

export function npyBlob({ dtype, shape }, bytes) {
  const descr = `${itemBytes(dtype) === 1 ? "|" : "<"}${dtype[0]}${itemBytes(dtype)}`;
  const fields = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape.map((extent) => `${extent},`).join(" ")}), }`;
  const length = Math.ceil((fields.length + 11) / ALIGNMENT) * ALIGNMENT - 10;
  const start = [Uint8Array.of(0x93), "NUMPY", Uint8Array.of(1, 0, length & 255, length >> 8)];
  return new Blob([...start, `${fields.padEnd(length - 1)}\n`, bytes]);
}

/** The `dtype` and `shape` of a file, and how its values lie. `name` is for messages. */
export async function npyHeader(blob, name) {
  const head = await blob.slice(0, MOST_HEADER_BYTES).arrayBuffer();
  const text = new TextDecoder("latin1").decode(head);
  const [, order, kind, size] = text.match(/'descr':\s*'([<>|=])([biuf])(\d)'/) ?? [];
  const extents = text.match(/'shape':\s*\(([^)]*)\)/);
  const dtype = KINDS[kind] + (kind === "b" ? "" : size * 8);
  if (text.slice(1, 6) !== "NUMPY" || !itemBytes(dtype) || !extents)
    throw new Error(`${name} is not a .npy file of numbers.`);
  const fields = new DataView(head);
  const start = fields.getUint8(6) === 1 ? 10 + fields.getUint16(8, true) : 12 + fields.getUint32(8, true);
  const shape = (extents[1].match(/\d+/g) ?? []).map(Number);
  const [held, needed] = [blob.size - start, product(shape) * itemBytes(dtype)];
  if (held !== needed) throw new Error(`${name} has ${held} bytes of values, but its shape and dtype take ${needed}.`);
  return { dtype, shape, start, bigEndian: order === ">", columnMajor: /'fortran_order':\s*True/.test(text) };
}

/** A file's values, as a typed array in row-major order. */
export async function npyValues(blob, name) {
  const { dtype, shape, start, bigEndian, columnMajor } = await npyHeader(blob, name);
  const [bytes, size] = [new Uint8Array(await blob.slice(start).arrayBuffer()), itemBytes(dtype)];
  if (bigEndian) for (let at = 0; at < bytes.length; at += size) bytes.subarray(at, at + size).reverse();
  const values = valuesOfBytes(bytes, dtype);
  if (!columnMajor) return values;
  return values.map((_, index) => {
    let stored = 0;
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      stored = stored * shape[axis] + (index % shape[axis]);
      index = Math.floor(index / shape[axis]);
    }
    return values[stored];
  });
}
