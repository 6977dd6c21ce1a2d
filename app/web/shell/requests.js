// Opens a request in the view that it belongs in, with what only `fencepost check` could resolve taken out.
import { ask, h } from "../core/dom.js";
import { product } from "../core/format.js";
import { addHeaders, baseName, mainOf, supplyHeaders } from "../core/includes.js";
import { isObject, listOf } from "../core/json.js";
import { bytesOfBase64, itemBytes, npyBlob } from "../core/npy.js";
import { addFile } from "../core/tensor-files.js";
import { flattenPaths } from "./reading.js";

const MOST_BASE64 = 2 ** 16;
const INCLUDE_OPTION = /(^|\s)-I\s*("[^"]*"|\S+)/g;

export const isKernelRequest = (body) => ["source", "source_file", "args", "global_size"].some((key) => key in body);

/** Headers are found by their names here, so folders have no use. */
function dropFolders(kernel) {
  const { options } = kernel;
  delete kernel.include_dirs;
  if (typeof options === "string") kernel.options = options.replace(INCLUDE_OPTION, "").trim();
  if (Array.isArray(options))
    kernel.options = options.filter((each, i) => !String(each).startsWith("-I") && options[i - 1] !== "-I");
}

function requireKernel({ args, source, headers }, name) {
  const refuse = (why) => new Error(`${name} is not a kernel's request: ${why}.`);
  if (!(args == null || (Array.isArray(args) && args.every(isObject))) || typeof (source ?? "") !== "string")
    throw refuse("source must be text, and args a list of objects");
  if (!(headers == null || (isObject(headers) && Object.values(headers).every((text) => typeof text === "string"))))
    throw refuse("headers must map names to text");
}

/** A saved launch has its buffers in base64. Long ones become files, for which the browser has far more room. */
async function moveToFiles(args) {
  const files = {};
  for (const argument of listOf(args)) {
    const { name, role, base64, shape, dtype = "float32" } = argument;
    if (!role || !(base64?.length > MOST_BASE64) || !Array.isArray(shape) || !/^[\w+/]+=*$/.test(base64)) continue;
    if (Math.floor((base64.replace(/=+$/, "").length * 3) / 4) !== product(shape) * itemBytes(dtype)) continue;
    const entry = await addFile(new File([npyBlob({ dtype, shape }, bytesOfBase64(base64))], `${name}.saved.npy`));
    delete argument.base64;
    argument.file = entry.name;
    files[entry.name] = entry.key;
  }
  return files;
}

async function openKernel(app, { name, body }, texts, earlier) {
  requireKernel(body, name);
  const { source_file: path, ...request } = body;
  const [wanted, notes, { work }] = [path == null ? undefined : baseName(String(path)), [], app.view("kernel")];
  const isWanted = (each) => each.name === wanted;
  const before = work.origin === wanted ? undefined : earlier.find(isWanted);
  const main = texts.find(isWanted) ?? mainOf(texts, request) ?? before;
  dropFolders(request);
  if (main) request.source = main.text;
  else if (request.source == null) {
    request.source = work.content.source;
    if (work.content.headers) request.headers = { ...work.content.headers, ...request.headers };
    if (wanted && work.origin !== wanted)
      notes.push(`Its kernel is in ${path}: drop that too, unless it is the one in the editor.`);
  }
  if (main && main === before) notes.push(`It has ${wanted} as you opened it before.`);
  const headers = texts.filter((each) => each !== main);
  notes.push(...addHeaders(request, headers), ...supplyHeaders(request, earlier));
  const files = await moveToFiles(request.args);
  app.show("kernel").open(name, request, undefined, files);
  return notes;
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
  if (!most) throw new Error(`${name} is not the request of a kernel, a graph, an op or a model, or a run's report.`);
  const fitting = ops.filter((op) => known(op) === most);
  if (fitting.length === 1) return fitting[0];
  const question = h("p", `${name} does not name its op, and each of these takes its keys.`);
  const answer = await ask("Which op is it for?", question, names(fitting));
  if (!answer)
    throw new Error(`${name} was not opened. A key such as "op": "${fitting[0].name}" says which op it is for.`);
  return fitting.find((op) => op.name === answer);
}

/**
 * `texts` came with the request, and `earlier` ones before it. Gives `notes` for the user, and the texts that are `left`.
 */
export async function openRequest(app, { name, body: { cases, ...body } }, texts = [], earlier = []) {
  const notes = listOf(cases).length ? ["Its cases are left out; fencepost check runs those."] : [];
  flattenPaths(body);
  if ("nodes" in body) {
    listOf(body.nodes).filter(isObject).forEach(dropFolders);
    const view = app.show("graph");
    view.open(name, body);
    const taken = view.takeTexts(texts, earlier, { opening: true });
    const unused = taken.left.map((each) => `${each.name} was not used, since no node names it.`);
    return { notes: [...notes, ...taken.notes, ...unused], left: [] };
  }
  if (isKernelRequest(body))
    return { notes: [...notes, ...(await openKernel(app, { name, body }, texts, earlier))], left: [] };
  if (Array.isArray(body.inputs)) await app.show("model").openInference(name, body);
  else {
    const { path } = await opOf(app, body, name);
    app.show("op").open(name, body, path);
  }
  return { notes, left: texts };
}
