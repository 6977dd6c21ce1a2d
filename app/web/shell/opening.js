// Sends each file that is dropped or picked to the view that it belongs in.
import { notify } from "../core/dom.js";
import { isObject, listOf, parse } from "../core/json.js";
import { addFile, fileTensors, plainName } from "../core/tensor-files.js";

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
  for (const tensor of fileTensors(request)) tensor.file = plainName(tensor.file);
  return request;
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

async function openRequest(app, file, sources) {
  const request = await requestOf(file);
  if ("nodes" in request) return app.show("graph").open(file.name, request);
  if (["source", "source_file", "args", "global_size"].some((key) => key in request)) {
    const settled = settleKernel(request, sources, file.name);
    return app.show("kernel").open(file.name, settled);
  }
  const op = app.view("op").opFor(request);
  if (!op) throw new Error(`${file.name} is not the request of a kernel, a graph or an op.`);
  app.show("op").open(file.name, request, op.path);
}

export async function openFiles(app, files, target) {
  const withEnding = (...endings) => files.filter((file) => endings.includes(extensionOf(file)));
  const [sources, requests, tensors] = [".cl", ".json", ".npy"].map((ending) => withEnding(ending));
  try {
    const stranger = files.find((file) => !ACCEPTED.split(",").includes(extensionOf(file)));
    if (stranger) throw new Error(`${stranger.name} is not a .cl, .h, .json, .npy or .onnx file.`);
    if (requests.length > 1 || sources.length > 1) throw new Error("Open one request, and one .cl file, at a time.");
    const slot = target?.closest?.(".group")?.querySelector(".tensor");
    if (slot && files.length === 1 && tensors.length === 1) return await slot.takeFile(tensors[0]);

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
    const place = (entry) => app.current.placeFile?.(entry, app.current === opened);
    const kernel = texts.length > 0 && app.view("kernel");
    // A request's tensors are its own, wherever the sources that came with it go.
    const left = opened ? entries.filter((entry) => !place(entry)) : entries;
    if (kernel) await app.show("kernel").openTexts(texts, kernel === opened);
    const homeless = left.filter((entry) => !place(entry)).map(({ name }) => name);
    if (homeless.length)
      notify(`No tensor here is named like ${homeless.join(" or ")}. Drop it on the tensor that it is for.`);
    for (const file of withEnding(".onnx")) await app.show("model").upload(file);
  } catch (error) {
    notify(error.message);
  }
}
