// Reads numbers, lists and objects as JSON, C and Python spell them, and as NumPy prints them.
import { parse, parseOr } from "./json.js";

const DIGITS = String.raw`\d(?:[_']?\d)*`;
const HEX_FLOAT = /0x([\da-f]*)\.?([\da-f]*)p([+-]?\d+)[fhl]?(?![\w.])/iy;
const INTEGER = new RegExp(
  String.raw`(0x[\da-f](?:[_']?[\da-f])*|0b[01][01_']*|0o[0-7][0-7_]*|${DIGITS})(?:ul{0,2}|l{1,2}u?)?(?![\w.])`,
  "iy",
);
const FLOAT = new RegExp(String.raw`((?:${DIGITS}\.?(?:${DIGITS})?|\.${DIGITS})(?:e[+-]?\d+)?)[fhl]?(?![\w.])`, "iy");
const NOT_FINITE = /(?:(?:np|numpy|math)\.)?(?:(nan)|inf|infinity|huge_valf?)(?![\w.])/iy;
const WORD = /(true|false|null|none)_?(?![\w.])/iy;
const STRING = /"(?:[^"\\]|\\.)*"|'[^'\\]*'/y;
const KEY = /(?:"((?:[^"\\]|\\.)*)"|'([^'\\]*)'|\.?([a-z_]\w*))\s*[:=]/iy;
const WRAPPER = /(?:(?:np|numpy|torch)\.)?(?:array|tensor|bool_?|(?:float|u?int)\d+)\s*\(/y;
const VECTOR = /\(\s*(?:u?(?:char|short|int|long)|half|float|double)(\d+)\s*\)\s*(?=[({])/y;
const KEYWORDS = /(?:,\s*\w+\s*=\s*(?:\([^()]*\)|[^,()]+))*,?\s*\)/y;
const BLANKS = /(?:\s|\/\*.*?\*\/)+/sy;
// JSON is read far faster, but takes a number that is too large as infinite.
const MAY_OVERFLOW = /e\+?\d{3}/i;
const CLOSERS = { "[": "]", "(": ")", "{": "}" };
const MOST_DEPTH = 32;

/** Its message goes on from the name of a field. `ambiguous` says that the text could mean two things. */
export class Unreadable extends Error {
  constructor(message, ambiguous = false) {
    super(message);
    this.ambiguous = ambiguous;
  }
}

class Reader {
  #at = 0;

  constructor(text) {
    this.text = text.replaceAll("\u2212", "-").replace(/;\s*$/, "");
  }

  /** Several values with nothing around them are a list. */
  all() {
    const items = this.#items(undefined, 0);
    if (!items.length) throw new Unreadable("has no value");
    return items.length === 1 && !/,\s*$/.test(this.text) ? items[0] : items;
  }

  #take(pattern) {
    pattern.lastIndex = this.#at;
    const match = pattern.exec(this.text);
    if (match) this.#at = pattern.lastIndex;
    return match;
  }

  #stuck(start = this.#at) {
    const [word] = this.text.slice(start).match(/^[^\s,()[\]{}]{1,24}|^./s) ?? [];
    if (!word) return new Unreadable("ends before its last bracket is closed");
    if (word === "..." || word === "…")
      return new Unreadable("has ..., where NumPy left values out. Save the array as a .npy file, and drop that here");
    return new Unreadable(`has "${word}" where a number should be`);
  }

  /** Up to `closer`, with commas or blanks between them. */
  #items(closer, depth, item = () => this.#value(depth)) {
    const items = [];
    this.#take(BLANKS);
    while (this.text[this.#at] !== closer) {
      const start = this.#at;
      items.push(item());
      const parted = [BLANKS, /,/y, BLANKS].filter((gap) => this.#take(gap)).length > 0;
      const next = this.text[this.#at];
      if (parted || next === closer || (next === "[" && this.text[this.#at - 1] === "]")) continue;
      throw this.#stuck(next === undefined || /[\])}]/.test(next) ? this.#at : start);
    }
    this.#at++;
    return items;
  }

  #value(depth) {
    if (depth > MOST_DEPTH) throw new Unreadable(`is nested more than ${MOST_DEPTH} deep`);
    this.#take(BLANKS);
    let match;
    if (this.#take(WRAPPER)) {
      const value = this.#value(depth + 1);
      this.#take(BLANKS);
      if (!this.#take(KEYWORDS)) throw this.#stuck();
      return value;
    }
    if ((match = this.#take(VECTOR))) {
      const lanes = [this.#value(depth + 1)].flat(Infinity);
      return lanes.length === 1 && match[1] <= 16 ? Array(Number(match[1])).fill(lanes[0]) : lanes;
    }
    if ((match = this.#take(/([[({])\s*/y))) return this.#bracketed(match[1], depth + 1);
    if ((match = this.#take(STRING))) return this.#string(match[0]);
    if ((match = this.#take(WORD))) return { true: true, false: false }[match[1].toLowerCase()] ?? null;
    return this.#number();
  }

  #string(quoted) {
    try {
      return quoted[0] === '"' ? JSON.parse(quoted) : quoted.slice(1, -1);
    } catch {
      throw new Unreadable(`has ${quoted.slice(0, 24)}, which is no JSON string`);
    }
  }

  #bracketed(opener, depth) {
    const start = this.#at;
    const isObject = opener === "{" && this.#take(/\}/y) === null && this.#take(KEY);
    if (opener === "{" && !isObject && this.#at > start) return {};
    this.#at = start;
    if (!isObject) {
      const items = this.#items(CLOSERS[opener], depth);
      const onlyGroups = opener === "(" && items.length === 1 && !/,\s*\)$/.test(this.text.slice(start, this.#at));
      return onlyGroups ? items[0] : items;
    }
    const member = () => {
      const key = this.#take(KEY);
      if (!key)
        throw this.#at < this.text.length ? new Unreadable("has a value with no name before it") : this.#stuck();
      return [key[1] ?? key[2] ?? key[3], this.#value(depth)];
    };
    return Object.fromEntries(this.#items("}", depth, member));
  }

  #number() {
    const start = this.#at;
    const minus = this.#take(/[+-]/y)?.[0] === "-" ? "-" : "";
    const spelt = () => this.text.slice(start, this.#at);
    const float = (size) => {
      if (!Number.isFinite(size)) throw new Unreadable(`has ${spelt()}, which is too large for any dtype`, true);
      return minus && size === 0 ? parse("-0.0") : minus ? -size : size;
    };
    let match;
    if ((match = this.#take(NOT_FINITE))) return match[1] ? "NaN" : `${minus}Infinity`;
    if ((match = this.#take(HEX_FLOAT)))
      return float(parseInt(match[1] + match[2], 16) * 16 ** -match[2].length * 2 ** match[3]);
    if ((match = this.#take(INTEGER))) {
      if (/^0[\d_']/.test(match[1])) {
        const advice = "Leave out a leading zero, and a comma between thousands";
        throw new Unreadable(`has ${spelt()}, which is octal in C. ${advice}`, true);
      }
      return parse(String(BigInt(match[1].replace(/[_']/g, "")) * (minus ? -1n : 1n)));
    }
    if ((match = this.#take(FLOAT))) return float(Number(match[1].replace(/[_']/g, "")));
    throw this.#stuck(start);
  }
}

/** Throws an `Unreadable`. What is not finite becomes the string that a request has for it. */
export const readLiteral = (text) => (!MAY_OVERFLOW.test(text) && parseOr(text)) || new Reader(text).all();

function attempt(text) {
  try {
    return { value: readLiteral(text) };
  } catch (error) {
    if (error instanceof Unreadable) return { error };
    throw error;
  }
}

export function literalOr(text, fallback) {
  const { value, error } = attempt(text);
  return error ? fallback : value;
}

/** The `Unreadable` of a value that stayed text, if there is one. */
export const whyUnreadable = (value) => (typeof value === "string" ? attempt(value).error : undefined);
