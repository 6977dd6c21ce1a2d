// Files that are dropped or picked, and the places that take one.
import { h, notify } from "../core/dom.js";
import { hasCodeEnding } from "../core/includes.js";

const MOST_IN_FOLDER = 5000;
let onFiles;

export function pickFiles(accept, onPick, multiple = false) {
  h("input", {
    type: "file",
    accept,
    multiple,
    onchange: ({ target }) => target.files.length && onPick([...target.files]),
  }).click();
}

/** The file that is picked goes the way of one that is dropped on `target`. */
export const pickFileFor = (target, accept) => pickFiles(accept, (files) => onFiles(files, target));

/** Makes `element` the place for a .npy file that is dropped within it. `take(entry)` edits the request, or throws. */
export function takesTensor(element, take) {
  element.classList.add("takes-tensor");
  element.takeTensor = take;
  return element;
}

/** The innermost place around `target` that is about one tensor or value: it takes a .npy file, or must refuse it. */
export function tensorPlaceAt(target) {
  const place = target?.closest?.(".takes-tensor, .group");
  return place?.takeTensor ? place : (place?.querySelector(".takes-tensor.tensor") ?? place);
}

async function filesBelow(folder, found = []) {
  const reader = folder.createReader();
  for (let entries; (entries = await new Promise((...settle) => reader.readEntries(...settle))).length;) {
    for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
      if (entry.isDirectory) await filesBelow(entry, found);
      else found.push(await new Promise((...settle) => entry.file(...settle)));
      if (found.length > MOST_IN_FOLDER)
        throw new Error(`Nothing was opened: a folder has over ${MOST_IN_FOLDER} files.`);
    }
  }
  return found;
}

/** A folder stands for those of its files that have an ending that the page knows. */
async function filesOf({ items }) {
  const dropped = [...items]
    .filter(({ kind }) => kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  // A .c file in a folder is the host's.
  const isKnown = ({ name }) =>
    (hasCodeEnding(name) && !name.endsWith(".c")) || /\.(json|npy|onnx|data|onnx_data)$/i.test(name);
  const expand = async ([entry, file]) => (entry?.isDirectory ? (await filesBelow(entry)).filter(isKnown) : file);
  const files = (await Promise.all(dropped.map(expand))).flat();
  if (!files.length) throw new Error("That folder has no .cl, .json, .npy or .onnx file.");
  return files;
}

/** `onDrop(files, target)` hears of files that are dropped anywhere on the page. */
export function installDrop(onDrop) {
  onFiles = onDrop;
  let outlined;
  const hasFiles = (event) => event.dataTransfer?.types.includes("Files");
  const highlight = (target) => {
    document.body.classList.toggle("dropping", Boolean(target));
    outlined?.classList.remove("drop-target");
    const place = tensorPlaceAt(target);
    outlined = place?.takeTensor && (place.matches(".tensor") ? place.closest(".group") : place);
    outlined?.classList.add("drop-target");
  };
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(event.target);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || highlight());
  const drop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    event.stopPropagation();
    highlight();
    const { target, dataTransfer } = event;
    filesOf(dataTransfer).then(
      (files) => onDrop(files, target),
      (error) => notify(error.message),
    );
  };
  // While capturing, since CodeMirror would paste the file's text.
  addEventListener("drop", drop, true);
}
