export const count = (number) => Number(number).toLocaleString("en-US");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const shapeText = (shape) => `[${shape.join(", ")}]`;

export const product = (shape) => shape.reduce((total, extent) => total * extent, 1);

export const span = (first, last) => (first === last ? count(first) : `${count(first)} to ${count(last)}`);

export function number(value) {
  if (typeof value !== "number") return value?.rawJSON ?? String(value);
  return String(Number.isInteger(value) && Math.abs(value) < 1e16 ? value : Number(value.toPrecision(5)));
}

export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${Number(ms.toPrecision(3))} ms`);

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${Number((size / 1024 ** power).toPrecision(4))} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
