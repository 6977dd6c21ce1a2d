// Fits files into a kernel's `source` and `headers`. A browser gives a file no folder, so its name decides.
// A text is `{name, text}`. A server looks for a header beside the one that includes it, and then at the top.

const COMMENT = /"(?:[^"\\\n]|\\.)*"|(\/\/.*|\/\*[^]*?\*\/)/g;
const INCLUDE = /^([ \t]*#[ \t]*include[ \t]*["<])([^">\n]+)/gm;
const SOURCE_ENDING = /\.(cl|ocl|opencl|clc|c)$/i;
const HEADER_ENDING = /\.(h|hh|hpp|clh|hcl|cli|inc|inl|def)$/i;
const DIRECTIVE = /^[ \t]*#[ \t]*(define|include|ifn?def|pragma)\b/m;

export const baseName = (path) => path.split(/[\\/]/).at(-1);

const code = (text) => text.replace(COMMENT, (whole, comment) => (comment ? " " : whole));

const includesOf = (text) => [...code(text).matchAll(INCLUDE)].map((match) => match[2]);

const textsOf = ({ source, headers }) =>
  [source, ...Object.values(headers ?? {})].filter((each) => typeof each === "string");

const includes = (texts, name) => texts.some((text) => includesOf(text).some((path) => baseName(path) === name));

/** Whether the kernel has a header of this file name, or includes one. */
export const usesHeader = (kernel, name) =>
  includes(textsOf(kernel), name) || Object.keys(kernel.headers ?? {}).some((path) => baseName(path) === name);

export const hasCodeEnding = (name) => SOURCE_ENDING.test(name) || HEADER_ENDING.test(name);

export const looksLikeCode = (text) => DIRECTIVE.test(text) || /\b(__)?kernel\s+void\b/.test(text);

export const isHeaderName = (name) =>
  name !== "source" && !/["<>\\\x00-\x1f]/.test(name) && name.split("/").every((part) => !/^\.{0,2}$/.test(part));

function normalised(path) {
  const parts = [];
  for (const part of path.replaceAll("\\", "/").split("/")) {
    if (part === ".." && parts.length && parts.at(-1) !== "..") parts.pop();
    else if (part !== "." && (part || !parts.length)) parts.push(part);
  }
  return parts.join("/");
}

/**
 * Walks the includes from the source. `onMissing(name, about)` hears of each that no header answers, and
 * says whether it has supplied one of that `name`.
 */
function walk(kernel, onMissing) {
  const reached = new Set(["source"]);
  for (const includer of reached) {
    const text = includer === "source" ? kernel.source : kernel.headers[includer];
    for (const path of includesOf(String(text))) {
      const names = [includer.replace(/[^/]*$/, "") + path, path].map(normalised).filter(isHeaderName);
      const found = names.find((name) => Object.hasOwn(kernel.headers ?? {}, name));
      const name = found ?? names[0] ?? normalised(path).replace(/^(\.\.\/|\/)+/, "");
      if (found || onMissing(name, { path, includer, reached, isAbove: !names.length })) reached.add(name);
    }
  }
}

export function missingHeaders(kernel) {
  const missing = new Set();
  walk(kernel, (name) => void missing.add(name));
  return [...missing];
}

/**
 * Gives each missing header the text of that file name: one of `offered`, or a header that has no folder and that
 * nothing reaches. Gives what the user should be told.
 */
export function supplyHeaders(kernel, offered) {
  const [unused, notes] = [new Map(offered.map(({ name, text }) => [name, text])), []];
  walk(kernel, (name, { path, includer, reached, isAbove }) => {
    const [base, headers] = [baseName(name), kernel.headers ?? {}];
    if (!Object.hasOwn(headers, name)) {
      const isSpare = Object.hasOwn(headers, base) && !reached.has(base);
      if (!unused.has(base) && !isSpare) return false;
      kernel.headers = Object.assign(headers, { [name]: unused.get(base) ?? headers[base] });
      unused.delete(base);
      if (isSpare) delete headers[base];
    }
    if (isAbove) {
      const [owner, key] = includer === "source" ? [kernel, "source"] : [headers, includer];
      owner[key] = owner[key].replace(INCLUDE, (whole, start, each) => (each === path ? start + name : whole));
      notes.push(`#include "${path}" now reads "${name}", since a request has no folder above its source.`);
    }
    return true;
  });
  return notes;
}

/** A file that is opened again replaces its header, and any other is added. */
export function addHeaders(kernel, texts) {
  const missing = missingHeaders(kernel);
  for (const { name, text } of texts) {
    const known = Object.keys(kernel.headers ?? {}).filter((path) => baseName(path) === name);
    const isAwaited = missing.some((path) => baseName(path) === name);
    const path = known.length === 1 && !isAwaited ? known[0] : name;
    kernel.headers = { ...kernel.headers, [path]: text };
  }
  return supplyHeaders(kernel, []);
}

/**
 * The one of `texts` that is a kernel's source, if any is: nothing includes it, and it may have a kernel.
 * `isMeant` says that they were dropped on a source, so that it need show no sign of one.
 */
export function mainOf(texts, kernel, isMeant = false) {
  const mayHaveKernel = ({ text }) =>
    /kernel/i.test(code(text)) || includesOf(text).some((each) => SOURCE_ENDING.test(each));
  const others = (one) => texts.flatMap((each) => (each === one ? [] : each.text));
  const roots = texts.filter((each) => !HEADER_ENDING.test(each.name) && !includes(others(each), each.name));
  const fresh = roots.filter(({ name }) => !includes(textsOf(kernel), name));
  const likely = fresh.filter(mayHaveKernel);
  if (likely.length > 1) {
    const names = likely.map(({ name }) => name).join(" and ");
    throw new Error(`Nothing was opened: ${names} each have a kernel, and none includes another. Open one at a time.`);
  }
  return likely[0] ?? (isMeant && fresh.length === 1 ? fresh[0] : undefined);
}
