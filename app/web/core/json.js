const LONG_INTEGER = /(?<![.\d])\d{16}/;
const NEGATIVE_ZERO = /-0\.0+(?!\d)/;
const WIDTH = 72;

/**
 * A 64-bit integer that a double would round keeps its digits, where the browser can do that. So does -0.0, whose sign
 * `JSON.stringify` would drop, unless the text `isReply` and so is never written again.
 */
export function parse(text, isReply = false) {
  const keepsZero = !isReply && NEGATIVE_ZERO.test(text);
  if (!JSON.rawJSON || !(keepsZero || LONG_INTEGER.test(text))) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => {
    const isLong = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
    return isLong || (keepsZero && Object.is(value, -0) && source !== "-0") ? JSON.rawJSON(source) : value;
  });
}

export function parseOr(text, fallback, isReply = false) {
  try {
    return parse(text, isReply);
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
