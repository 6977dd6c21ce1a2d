// Reads the files that are dropped or picked, and sorts them by what they are.
import { hasCodeEnding, looksLikeCode } from "../core/includes.js";
import { isObject, parse } from "../core/json.js";
import { fileTensors, plainName } from "../core/tensor-files.js";

const MOST_TEXT_BYTES = 2 ** 26;
const MOST_HEADER_BYTES = 2 ** 23;

export const hasEnding = ({ name }, ending) => name.toLowerCase().endsWith(ending);

async function textOf(file) {
  if (file.size > MOST_TEXT_BYTES) throw new Error(`${file.name} is too large to edit here.`);
  const content = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[content.slice(0, 2)] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(content);
  } catch {
    return new TextDecoder("windows-1252").decode(content);
  }
}

/** `{name, body}` */
export async function documentOf(file) {
  const text = await textOf(file);
  let body;
  try {
    body = parse(text);
  } catch (error) {
    throw new Error(`${file.name} is not valid JSON: ${error.message}`);
  }
  if (!isObject(body)) throw new Error(`${file.name} is not a request: it must be a JSON object.`);
  return { name: file.name, body };
}

/** A browser gives a file without its folder. Paths that differ only there get names that no dropped file matches. */
export function flattenPaths(request) {
  const tensors = fileTensors(request);
  const pathOf = ({ file }) => file.replaceAll("\\", "/").replace(/^(\.\/)+/, "");
  const paths = [...new Set(tensors.map(pathOf))];
  for (const tensor of tensors) {
    const path = pathOf(tensor);
    const shared = paths.some((other) => other !== path && plainName(other) === plainName(path));
    tensor.file = plainName(shared ? `${paths.indexOf(path) + 1}_${path.replaceAll("/", "_")}` : path);
  }
}

/**
 * The OpenCL C among `files`, each as `{name, text}`. A header may have any name, so one with an unknown ending counts
 * if it has a directive, if another of them names it, or if `isNamed(name)`. Any other file is refused.
 */
export async function textsOf(files, isNamed) {
  const read = async (file) => ({
    name: file.name,
    text: hasCodeEnding(file.name) || file.size <= MOST_HEADER_BYTES ? await textOf(file) : "\0",
  });
  const texts = await Promise.all(files.map(read));
  for (const { name, text } of texts) {
    if (/\.html?$/i.test(name))
      throw new Error(`${name} is a page: open it in a tab of its own. A report opens here if it has --format json.`);
    const isIncluded = texts.some((other) => other.text.includes(`${name}"`) || other.text.includes(`${name}>`));
    if (text.includes("\0") || !(hasCodeEnding(name) || looksLikeCode(text) || isIncluded || isNamed(name)))
      throw new Error(`${name} is not a .cl, .json, .npy or .onnx file, or a header.`);
  }
  return texts;
}
