// The .npy files that requests name, and a report's launches. They are kept in IndexedDB, being too large for
// localStorage. Each has a key of its own, and a piece of work's `files` maps its names to those keys.
import { notify } from "./dom.js";
import { listInactive } from "./inactive.js";
import { isObject } from "./json.js";
import { npyHeader } from "./npy.js";
import { uniqueId } from "./store.js";

// Another tab may hold a file that its stored work does not name yet.
const GRACE_MS = 3_600_000;
// Below these keys, `file` names no tensor's, unless the key is a name in one of a graph's sections.
const NOT_TENSORS = ["data", "value", "headers", "ignore", "let", "vary"];
const NAMED = ["tensors", "output_grads"];
const files = new Map();
let database;
let shown;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const shelf = (mode) => database.transaction("files", mode).objectStore("files");

/** Loads the files that `works` have, and forgets the rest. */
export async function restoreFiles(works) {
  try {
    if (!database) {
      const opening = indexedDB.open("fencepost");
      opening.onupgradeneeded = () => opening.result.createObjectStore("files", { keyPath: "name" });
      database = await settled(opening);
    }
    const wanted = new Set(works.flatMap((work) => Object.values(work.files)));
    for (const entry of await settled(shelf("readonly").getAll())) {
      if (wanted.has(entry.name)) files.set(entry.name, entry);
      else if (Date.now() - (entry.time ?? 0) > GRACE_MS) shelf("readwrite").delete(entry.name);
    }
  } catch {
    // Without a database, files last until a reload.
  }
}

/** Stores the files of `work` again where another tab, which cannot see this one's history, has cleared them away. */
export async function keepFiles(work) {
  try {
    for (const key of Object.values(work.files)) {
      if (files.has(key) && !(await settled(shelf("readonly").count(key)))) shelf("readwrite").put(files.get(key));
    }
  } catch {
    // As above.
  }
}

/** The work on the page, in which the forms look a name up. */
export const shownWork = () => shown;

export function showWork(work) {
  shown = work;
}

/** For what a view does once an answer has come, when another may be on the page. */
export function withWork(work, action) {
  const before = shown;
  shown = work;
  try {
    return action();
  } finally {
    shown = before;
  }
}

/** One that is safe as a multipart name, in curl's `-F` and as a path. */
export const plainName = (path) =>
  path
    .split(/[\\/]/)
    .at(-1)
    .replace(/[^\w.-]|^[.-]/g, "_");

/** Gives its key. `facts` are kept with it. */
export async function storeFile(file, facts) {
  // A copy, since a File cannot be read once it has changed on the disk.
  const entry = { name: uniqueId(), time: Date.now(), blob: new Blob([await file.arrayBuffer()]), ...facts };
  files.set(entry.name, entry);
  try {
    await settled(shelf("readwrite").put(entry));
  } catch {
    notify(`This browser cannot keep ${file.name}, so add it again after a reload.`);
  }
  return entry.name;
}

export async function addFile(file) {
  const { dtype, shape } = await npyHeader(file, file.name);
  return { name: plainName(file.name), key: await storeFile(file, { dtype, shape }) };
}

export const fileNamed = (name, work = shown) => files.get(work?.files[name]);

function* locatedFiles(value, loc = []) {
  if (isObject(value) && typeof value.file === "string") yield [value, loc];
  if (!isObject(value) && !Array.isArray(value)) return;
  for (const [key, item] of Array.isArray(value) ? value.entries() : Object.entries(value))
    if (NAMED.includes(loc.at(-1)) || !NOT_TENSORS.includes(key)) yield* locatedFiles(item, [...loc, key]);
}

export const fileTensors = (value) => [...locatedFiles(value)].map(([tensor]) => tensor);

/** The `{file, loc}` of each tensor whose file the work lacks. */
export const missingFiles = (request, work) =>
  [...locatedFiles(request)].filter(([{ file }]) => !fileNamed(file, work)).map(([{ file }, loc]) => ({ file, loc }));

export function filesOf(request, work) {
  const named = fileTensors(request).filter(({ file }) => fileNamed(file, work));
  return new Map(named.map(({ file }) => [file, fileNamed(file, work).blob]));
}

/** Gives a file to `takers` alone: under another name, if some other tensor of the work has a file of this one. */
export function giveFile(work, takers, { name, key }) {
  const inactive = listInactive(work.content).flatMap(([, values]) => Object.values(values));
  const others = fileTensors([work.content, inactive]).filter((tensor) => !takers.includes(tensor));
  const taken = (each) => fileNamed(each, work) && others.some(({ file }) => file === each);
  let free = name;
  for (let n = 2; taken(free); n++) free = name.replace(/(\.npy)?$/i, `-${n}$1`);
  work.files[free] = key;
  for (const tensor of takers) tensor.file = free;
}
