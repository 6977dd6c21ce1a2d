const LONG_INTEGER = /(?<![.\d])\d{16}/;
const WIDTH = 72;

/** A 64-bit integer that a double would round keeps its digits, where the browser can do that. */
export function parse(text) {
  if (!JSON.rawJSON || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? JSON.rawJSON(source) : value,
  );
}

export function parseOr(text, fallback) {
  try {
    return parse(text);
  } catch {
    return fallback;
  }
}

export const clone = (value) => parse(JSON.stringify(value));

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

export const listOf = (value) => (Array.isArray(value) ? value : []);

/** On one line. `atom` spells what is neither a list nor an object. */
export function inline(value, atom = JSON.stringify) {
  if (Array.isArray(value)) return `[${value.map((item) => inline(item, atom)).join(", ")}]`;
  if (!isObject(value)) return atom(value);
  return `{${members(value)
    .map(([key, item]) => `${atom(key)}: ${inline(item, atom)}`)
    .join(", ")}}`;
}

/** For a person to read: what is short stays on one line, and so does a list of numbers. */
export function spell(value, atom = JSON.stringify, indent = "") {
  const line = inline(value, atom);
  const inner = `${indent}  `;
  const block = (open, lines, close) => `${open}\n${inner}${lines.join(`,\n${inner}`)}\n${indent}${close}`;
  if (indent && line.length <= WIDTH) return line;
  if (isObject(value)) {
    return block(
      "{",
      members(value).map(([key, item]) => `${atom(key)}: ${spell(item, atom, inner)}`),
      "}",
    );
  }
  return listOf(value).some(isObject)
    ? block(
        "[",
        value.map((item) => spell(item, atom, inner)),
        "]",
      )
    : line;
}

const members = (object) => Object.entries(object).filter(([, item]) => item !== undefined);
