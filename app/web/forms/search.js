// The fields that make a kernel's request a search. Each holds its entries on one line, with ; between them.
import { inline, isObject, parseOr } from "../core/json.js";
import { literalOr } from "../core/literals.js";
import { more, textField } from "./fields.js";

export const SEARCH_PATH = "/v1/kernels/search";
export const SEARCH_KEYS = ["vary", "let", "where", "max_launches", "max_proofs", "search_timeout_s"];

const RANGE = /^(-?\d\w*)\s*\.\.\s*(-?\d\w*)(?:\s+step\s+(\d\w*))?$/;

const entriesOf = (text) =>
  text
    .split(";")
    .map((entry) => entry.trim())
    .filter(Boolean);

/** `name = value; ...` as an object. Text that is not of that form stays a string. */
function named(showValue, readValue) {
  const show = (all) => Object.entries(all).map(([name, value]) => `${name} = ${showValue(value)}`);
  const read = (text) => {
    const matches = entriesOf(text).map((entry) => entry.match(/^(\w+)\s*[=:]\s*(.+)$/));
    const entries = matches.map((match) => match && [match[1], readValue(match[2])]);
    const isWhole = entries.every((entry) => entry?.[1] !== undefined);
    return isWhole && new Map(entries).size === entries.length ? Object.fromEntries(entries) : parseOr(text, text);
  };
  return { show: (all) => (isObject(all) ? show(all).join("; ") : plain(all)), read };
}

const plain = (value) => (typeof value === "string" ? value : inline(value));

function showChoices(choices) {
  if (Array.isArray(choices)) return inline(choices).slice(1, -1);
  const { min, max, step, ...rest } = isObject(choices) ? choices : {};
  if (min === undefined || max === undefined || Object.keys(rest).length) return inline(choices);
  return `${inline(min)}..${inline(max)}${step === undefined ? "" : ` step ${inline(step)}`}`;
}

function readChoices(text) {
  const [, min, max, step] = text.match(RANGE) ?? [];
  if (min) return literalOr(`{min: ${min}, max: ${max}${step ? `, step: ${step}` : ""}}`);
  const value = literalOr(text);
  return value === undefined || Array.isArray(value) || isObject(value) ? value : [value];
}

const CONDITIONS = { show: (all) => [all].flat().map(plain).join("; "), read: entriesOf };

/** What settles the values of a request's expressions, if it is a search. */
export const searchOf = ({ vary, let: derived, where }) => vary != null && { vary, let: derived, where };

export function searchFields(request, schemas) {
  const schema = schemas.requestOf(SEARCH_PATH);
  const line = (key, codec, placeholder) => {
    const check = (value) =>
      "vary" in request && typeof value === "string" && `must name each thing once, and read like ${placeholder}`;
    const about = schema.properties[key].description;
    return textField(request, key, [], { codec, placeholder, check, about, size: "whole" });
  };
  return more(
    "Search sizes",
    SEARCH_KEYS.some((key) => key in request),
    line("vary", named(showChoices, readChoices), "n = 1..4096; tile = 8, 16"),
    line("let", named(plain, String), "padded = round_up(n, tile)"),
    line("where", CONDITIONS, "n >= tile; n % 2 == 0"),
    schemas.fields(schema, request, [], ["max_launches", "max_proofs", "search_timeout_s"]),
  );
}
