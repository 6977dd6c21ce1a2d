// The .npy files that requests name. They are kept in IndexedDB, being too large for localStorage.
import { notify } from "./dom.js";
import { isObject } from "./json.js";

const KINDS = { b: "bool", i: "int", u: "uint", f: "float" };
const MOST_HEADER_BYTES = 4096;
const files = new Map();
let database;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const shelf = (mode) => database.transaction("files", mode).objectStore("files");

/** Loads the files that `work` still names, and forgets the rest. */
export async function restoreFiles(work) {
  try {
    const opening = indexedDB.open("fencepost");
    opening.onupgradeneeded = () => opening.result.createObjectStore("files", { keyPath: "name" });
    database = await settled(opening);
    const text = JSON.stringify(work);
    for (const entry of await settled(shelf("readonly").getAll())) {
      if (text.includes(entry.name)) files.set(entry.name, entry);
      else shelf("readwrite").delete(entry.name);
    }
  } catch {
    // Without a database, files last until a reload.
  }
}

/** One that is safe as a multipart name, in curl's `-F` and as a path. */
export const plainName = (path) =>
  path
    .split(/[\\/]/)
    .at(-1)
    .replace(/[^\w.-]|^[.-]/g, "_");

export async function addFile(file) {
  const header = new TextDecoder("latin1").decode(await file.slice(0, MOST_HEADER_BYTES).arrayBuffer());
  const type = header.match(/'descr':\s*'[<>|=]([biuf])(\d)'/);
  const shape = header.match(/'shape':\s*\(([^)]*)\)/);
  if (header.slice(1, 6) !== "NUMPY" || !type || !shape) throw new Error(`${file.name} is not a .npy file of numbers.`);
  const entry = {
    name: plainName(file.name),
    // A copy, since a File cannot be read once it has changed on the disk.
    blob: new Blob([await file.arrayBuffer()]),
    dtype: KINDS[type[1]] + (type[1] === "b" ? "" : type[2] * 8),
    shape: (shape[1].match(/\d+/g) ?? []).map(Number),
  };
  files.set(entry.name, entry);
  try {
    await settled(shelf("readwrite").put(entry));
  } catch {
    notify(`This browser cannot keep ${file.name}, so add it again after a reload.`);
  }
  return entry;
}

export const fileNamed = (name) => files.get(name);

export function* fileTensors(value) {
  if (isObject(value) && typeof value.file === "string" && !("reason" in value)) yield value;
  if (!isObject(value) && !Array.isArray(value)) return;
  for (const [key, item] of Object.entries(value)) if (key !== "data") yield* fileTensors(item);
}

export function filesOf(request) {
  const named = [...fileTensors(request)].filter(({ file }) => files.has(file));
  return new Map(named.map(({ file }) => [file, files.get(file).blob]));
}

export function useFile(tensor, { name }) {
  for (const key of ["data", "base64", "fill", "shape", "dtype"]) delete tensor[key];
  tensor.file = name;
  if (tensor.role === "output") tensor.role = "inout";
}
