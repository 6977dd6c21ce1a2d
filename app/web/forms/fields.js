// Controls that edit a request in place. Each knows its `loc`, so that a server's error can be put beside it.
import { fill, h } from "../core/dom.js";
import { inline, isObject } from "../core/json.js";
import { literalOr, whyUnreadable } from "../core/literals.js";

export const locKey = (loc) => JSON.stringify(loc);

const show = (value) => (typeof value === "string" ? value : inline(value));
const bare = (value) => (Array.isArray(value) && value.length ? inline(value).slice(1, -1) : show(value));
const AXES = /^(?!0x)\d+(\s*[x×]\s*\d+)+$/i;

function readList(text) {
  const value = literalOr(AXES.test(text) ? text.replace(/[x×]/gi, ",") : text, text);
  return Array.isArray(value) || value === text ? value : [value];
}

/** At the commas outside parentheses, as numbers where they are numbers and else as expressions. */
function readTerms(text) {
  const terms = [""];
  let depth = 0;
  for (const sign of text.replace(/^\[(.*)\]$/, "$1")) {
    depth += (sign === "(") - (sign === ")");
    if (sign === "," && !depth) terms.push("");
    else terms[terms.length - 1] += sign;
  }
  return terms.filter((term) => term.trim()).map((term) => literalOr(term, term.trim()));
}

const isFlat = (value) => Array.isArray(value) && value.length && !value.some(Array.isArray);
const showTerms = (value) => (isFlat(value) ? value.map(show).join(", ") : bare(value));

/** A `check` for a field whose only strings are the numbers that JSON lacks. */
export const isReadable = (value) => whyUnreadable(value)?.message;

/** The server would call these no numbers, and not say why. */
const ambiguity = (value) =>
  [value]
    .flat()
    .map(whyUnreadable)
    .find((error) => error?.ambiguous)?.message;

// Text that cannot be read stays in the request as a string: it is kept, and the server says what is wrong with it.
export const CODECS = {
  text: { show: String, read: (text) => text },
  json: { show, read: (text) => literalOr(text, text) },
  // A tensor, or only its values.
  tensor: {
    show,
    read(text) {
      const value = literalOr(text);
      return value === undefined ? text : isObject(value) ? value : { data: value };
    },
  },
  list: { show: bare, read: readList },
  numbers: { show: bare, read: (text) => (AXES.test(text) ? readList(text) : literalOr(text, text)) },
  // These two are `list` and `numbers` with the expressions of a search.
  sizes: { show: showTerms, read: (text) => (typeof readList(text) === "string" ? readTerms : readList)(text) },
  terms: {
    show: showTerms,
    read(text) {
      const read = CODECS.numbers.read(text);
      return typeof read === "string" && readTerms(text).length > 1 && !text.startsWith("{") ? readTerms(text) : read;
    },
  },
  words: {
    show: (value) =>
      Array.isArray(value) ? value.map((word) => (/\s/.test(word) ? `'${word}'` : word)).join(" ") : show(value),
    read: (text) =>
      text
        .replace(/(^|\s)(-[DU])\s+/g, "$1$2")
        .match(/'[^']*'|(?:\{[^{}]*\}|\S)+/g)
        .map((word) => word.replace(/^'(.*)'$/, "$1")),
  },
};

function assign(owner, key, value) {
  if (value === undefined) delete owner[key];
  else owner[key] = value;
}

export function field(label, control, loc, { size = "small", about } = {}) {
  control.name = locKey(loc);
  return h(`div.field.${size}`, { "data-loc": locKey(loc), title: about }, h("label", h("span", label), control));
}

/**
 * `at` is the loc of `owner`. An empty field leaves its key out, unless there is a `blank` to put there.
 * `codec` is a key of `CODECS`, or a `{show, read}` of its own.
 * `check(value)` says what is wrong, where the server could not say it as plainly.
 */
export function textField(owner, key, at, { label = key, codec = "json", placeholder, blank, check, ...rest } = {}) {
  const { show, read } = CODECS[codec] ?? codec;
  const input = h("input", {
    type: "text",
    placeholder,
    spellcheck: "false",
    autocomplete: "off",
    autocapitalize: "off",
  });
  input.value = owner[key] == null ? "" : show(owner[key]);
  input.oninput = () => assign(owner, key, input.value.trim() ? read(input.value.trim()) : blank);
  input.held = () => owner[key];
  input.problem = () => {
    const wrong = check?.(owner[key]) || (codec !== "text" && codec !== "words" && ambiguity(owner[key]));
    return wrong && { code: "invalid_request", message: `${label} ${wrong}`, loc: [...at, key] };
  };
  return field(label, input, [...at, key], rest);
}

/** An option is a value, or a value and its label. */
export function select(options, value, onChoose) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, String(option)]));
  if (!pairs.some(([known]) => known === value)) pairs.unshift([value, value === undefined ? "choose…" : show(value)]);
  const control = h(
    "select",
    pairs.map(([known, label]) => h("option", { selected: known === value }, label)),
  );
  control.oninput = () => onChoose(pairs[control.selectedIndex][0]);
  return control;
}

export function choiceField(owner, key, at, options, { label = key, fallback, ...rest } = {}) {
  return field(
    label,
    select(options, owner[key] ?? fallback, (value) => assign(owner, key, value)),
    [...at, key],
    rest,
  );
}

export function flagField(owner, key, at, { fallback = false, about } = {}) {
  const input = h("input", { type: "checkbox", checked: (owner[key] ?? fallback) === true });
  input.oninput = () => assign(owner, key, input.checked === fallback ? undefined : input.checked);
  return field(key, input, [...at, key], { size: "flag", about });
}

export function group(title, loc, controls, ...attributes) {
  const name = h("div.group-name", title);
  const described = { role: "group", "aria-label": name.firstChild?.textContent, "data-loc": locKey(loc) };
  return h("div.group", Object.assign(described, ...attributes), name, h("div.fields", controls));
}

export const more = (summary, open, ...controls) =>
  h("details.more", { open }, h("summary", summary), h("div.fields", controls));

/** For an edit that no control announces, such as a button's. `label` names it in the history. */
export const announce = (element, label) =>
  element.dispatchEvent(new CustomEvent("input", { bubbles: true, detail: { label } }));

/** Redraws part of a form. A text field in use whose value has not changed keeps its focus, text and caret. */
export function refill(element, ...children) {
  const old = document.activeElement;
  const identify = (input) =>
    JSON.stringify([input.closest(".group")?.ariaLabel, input.labels[0].textContent, input.held()]);
  const wanted = element.contains(old) && old.type === "text" && identify(old);
  fill(element, children);
  const input = wanted && [...element.querySelectorAll("input[type=text]")].find((each) => identify(each) === wanted);
  if (!input) return;
  input.value = old.value;
  input.closest("details")?.setAttribute("open", "");
  input.focus();
  input.setSelectionRange(old.selectionStart, old.selectionEnd);
}

/** A key that the form has no place for would be refused with no way to remove it. */
export function strayFields(owner, known, at) {
  return Object.keys(owner)
    .filter((key) => !known.includes(key))
    .map((key) => textField(owner, key, at, { size: "wide" }));
}
