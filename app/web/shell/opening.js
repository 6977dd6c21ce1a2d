// Sends each file that is dropped or picked to the view that it belongs in.
import { ask, h, notify } from "../core/dom.js";
import { isObject, listOf, parse } from "../core/json.js";
import { addFile, fileTensors, plainName } from "../core/tensor-files.js";
import { tensorPlaceAt } from "./drop.js";

export const ACCEPTED = ".cl,.h,.json,.npy,.onnx";
const MOST_TEXT_BYTES = 2 ** 26;

const extensionOf = ({ name }) => name.slice(name.lastIndexOf(".")).toLowerCase();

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

async function requestOf(file) {
  const text = await textOf(file);
  let request;
  try {
    request = parse(text);
  } catch (error) {
    throw new Error(`${file.name} is not valid JSON: ${error.message}`);
  }
  if (!isObject(request)) throw new Error(`${file.name} is not a request: it must be a JSON object.`);
  flattenPaths([...fileTensors(request)]);
  return request;
}

/** A browser gives a file without its folder. Paths that differ only there get names that no dropped file matches. */
function flattenPaths(tensors) {
  const pathOf = ({ file }) => file.replaceAll("\\", "/").replace(/^(\.\/)+/, "");
  const paths = [...new Set(tensors.map(pathOf))];
  for (const tensor of tensors) {
    const path = pathOf(tensor);
    const shared = paths.some((other) => other !== path && plainName(other) === plainName(path));
    tensor.file = plainName(shared ? `${paths.indexOf(path) + 1}_${path.replaceAll("/", "_")}` : path);
  }
}

/** Puts a .cl file and headers, each `{name, text, main}`, into a kernel's request or node. */
export function addTexts(kernel, texts) {
  kernel.source = texts.find(({ main }) => main)?.text ?? kernel.source;
  const included =
    [kernel.source, ...texts.map(({ text }) => text)].join("\n").match(/(?<=#\s*include\s*["<])[^">\n]+/g) ?? [];
  for (const { name, text } of texts.filter(({ main }) => !main)) {
    kernel.headers = { ...kernel.headers, [included.find((path) => path.endsWith(`/${name}`)) ?? name]: text };
  }
  return kernel;
}

/** Takes out what only `fencepost check` can resolve, and says what that leaves to do. */
function settleKernel(request, sources, name) {
  const { source_file: wanted, cases, include_dirs: folders, ...rest } = request;
  if (
    !(rest.args == null || (Array.isArray(rest.args) && rest.args.every(isObject))) ||
    typeof (rest.source ?? "") !== "string"
  ) {
    throw new Error(`${name} is not a kernel's request: source must be text, and args a list of objects.`);
  }
  if (!(
    rest.headers == null ||
    (isObject(rest.headers) && Object.values(rest.headers).every((text) => typeof text === "string"))
  )) {
    throw new Error(`${name} is not a kernel's request: headers must map names to text.`);
  }
  const notes = [
    wanted && !sources.length && `Its kernel is in ${wanted}: drop that too, unless it is the one in the editor.`,
    folders && "Drop its headers too, if you have not.",
    listOf(cases).length > 0 && "Its cases are left out; fencepost check runs those.",
  ].filter(Boolean);
  if (notes.length) notify(`Opened ${name}. ${notes.join(" ")}`);
  return rest;
}

/** The op that a request names, or else the only one that has its keys. Where several have, the user is asked. */
async function opOf({ ops, schemas }, request, name) {
  const names = (some) => some.map((op) => op.name);
  if ("op" in request) {
    const named = ops.find((op) => op.name === request.op);
    if (named) return named;
    throw new Error(
      `${name} is for the op ${JSON.stringify(request.op)}, and this server has ${names(ops).join(", ")}.`,
    );
  }
  const known = (op) => {
    const { properties, required = [] } = schemas.requestOf(op.path);
    return required.every((key) => key in request) ? Object.keys(request).filter((key) => key in properties).length : 0;
  };
  const most = Math.max(...ops.map(known));
  if (!most) throw new Error(`${name} is not the request of a kernel, a graph or an op.`);
  const fitting = ops.filter((op) => known(op) === most);
  if (fitting.length === 1) return fitting[0];
  const question = h("p", `${name} does not name its op, and each of these takes its keys.`);
  const answer = await ask("Which op is it for?", question, names(fitting));
  if (!answer)
    throw new Error(`${name} was not opened. A key such as "op": "${fitting[0].name}" says which op it is for.`);
  return fitting.find((op) => op.name === answer);
}

async function openRequest(app, file, sources) {
  const request = await requestOf(file);
  if ("nodes" in request) return app.show("graph").open(file.name, request);
  if (["source", "source_file", "args", "global_size"].some((key) => key in request)) {
    const settled = settleKernel(request, sources, file.name);
    return app.show("kernel").open(file.name, settled);
  }
  if (Array.isArray(request.inputs))
    throw new Error(
      `${file.name} is an inference request, which cannot be opened here. Post it to /v2/models/NAME/infer.`,
    );
  const { path } = await opOf(app, request, file.name);
  app.show("op").open(file.name, request, path);
}

/** A .npy file that is dropped on a row goes there or nowhere, whatever it is called. */
async function dropOnRow(view, place, files) {
  const [row, names] = [place.closest(".group")?.ariaLabel ?? "a tensor", files.map(({ name }) => name).join(", ")];
  if (!place.takeTensor) throw new Error(`${names} was not used: ${row} takes no file.`);
  if (files.length > 1)
    throw new Error(`${names} were not used: ${row} takes one file. Outside the rows, each goes by its name.`);
  place.takeTensor(await addFile(files[0]));
  view.changed(`use ${names}`);
}

/** `target` is the element that they were dropped on, if any. */
export async function openFiles(app, files, target) {
  const withEnding = (...endings) => files.filter((file) => endings.includes(extensionOf(file)));
  const [sources, requests, tensors] = [".cl", ".json", ".npy"].map((ending) => withEnding(ending));
  try {
    // Beside a model, a file of any other name may be its external data.
    const strangers = files.filter((file) => !ACCEPTED.split(",").includes(extensionOf(file)));
    const models = withEnding(".onnx");
    if (strangers.length && !models.length)
      throw new Error(`${strangers[0].name} is not a .cl, .h, .json, .npy or .onnx file.`);
    if (requests.length > 1 || sources.length > 1) throw new Error("Open one request, and one .cl file, at a time.");
    const names = [...withEnding(".h").map(({ name }) => name), ...tensors.map(({ name }) => plainName(name))];
    const repeated = names.find((name, i) => names.indexOf(name) < i);
    if (repeated) throw new Error(`Nothing was opened: two of the files are named ${repeated}.`);
    const row = tensorPlaceAt(target);
    if (row && files.length === tensors.length) return await dropOnRow(app.current, row, tensors);

    const entries = await Promise.all(tensors.map(addFile));
    const texts = await Promise.all(
      withEnding(".cl", ".h").map(async (file) => ({
        name: file.name,
        text: await textOf(file),
        main: sources.includes(file),
      })),
    );
    if (requests.length) await openRequest(app, requests[0], sources);
    const opened = requests.length ? app.current : undefined;
    const refusals = [];
    const place = (entry) => {
      try {
        if (!app.current.placeFile?.(entry)) return false;
        app.current.changed(`use ${entry.name}`, { opening: app.current === opened });
      } catch (error) {
        refusals.push(error.message);
      }
      return true;
    };
    // A request's tensors are its own, wherever the sources that came with it go.
    const left = opened ? entries.filter((entry) => !place(entry)) : entries;
    const takeSources = !opened && target?.closest?.(".editor")?.takeSources;
    if (texts.length && takeSources) takeSources(texts);
    else if (texts.length) await app.show("kernel").openTexts(texts, app.current === opened);
    const homeless = left.filter((entry) => !place(entry)).map(({ name }) => name);
    if (homeless.length)
      refusals.push(`No tensor here is named like ${homeless.join(" or ")}. Drop it on the tensor that it is for.`);
    if (refusals.length) notify(refusals.join(" "));
    if (models.length) await app.show("model").upload([...models, ...strangers]);
  } catch (error) {
    notify(error.message);
  }
}
