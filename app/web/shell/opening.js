// Sends each file that is dropped or picked to the view that it belongs in.
import { clearNotice, notify } from "../core/dom.js";
import { hasCodeEnding } from "../core/includes.js";
import { addFile, plainName } from "../core/tensor-files.js";
import { isRunReport } from "../results/run-report.js";
import { tensorPlaceAt } from "./drop.js";
import { documentOf, hasEnding, textsOf } from "./reading.js";
import { isKernelRequest, openRequest } from "./requests.js";

// By name: what this page was given before the request, source or report that may name it.
const early = { texts: new Map(), tensors: new Map(), launches: new Map() };

const namesOf = (files) => files.map(({ name }) => name).join(", ");

/** A .npy file that is dropped on a row goes there or nowhere, whatever it is called. */
async function dropOnRow(view, place, files) {
  const [row, names] = [place.closest(".group")?.ariaLabel ?? "a tensor", namesOf(files)];
  if (!place.takeTensor) throw new Error(`${names} was not used: ${row} takes no file.`);
  if (files.length > 1)
    throw new Error(`${names} were not used: ${row} takes one file. Outside the rows, each goes by its name.`);
  place.takeTensor(await addFile(files[0]));
  view.changed(`use ${names}`);
}

/** Opens a report, or gives one its saved launches. Says whether the documents were those. */
async function openLaunches(app, documents, files) {
  const reports = documents.filter(({ body }) => isRunReport(body));
  const launches = files.filter((_, i) => isKernelRequest(documents[i].body));
  const isForReport = launches.length > 1 || launches.some(({ name }) => app.current.wantsLaunch?.(name));
  if (documents.length > 1 && (reports.length > 1 || reports.length + launches.length < documents.length))
    throw new Error("Open one request at a time, or one report with its saved launches.");
  for (const file of launches) early.launches.set(file.name, file);
  if (reports.length) await app.show("report").openReport(reports[0], launches, [...early.launches.values()]);
  else if (!isForReport) return false;
  else if (launches.some(({ name }) => app.view("report").wantsLaunch(name)))
    await app.show("report").addLaunches(launches);
  else throw new Error("Open one request at a time. If these are saved launches, now open their report.");
  return true;
}

/** Gives notes for the user. */
async function openTexts(app, texts, target) {
  const earlier = [...early.texts.values()];
  const onEditor = Boolean(target?.closest?.(".editor"));
  const { notes = [], left = texts } = app.current.takeTexts?.(texts, earlier, { onEditor }) ?? {};
  if (left.length === texts.length && app.current.keepsForLater?.(texts))
    return [`${namesOf(texts)} will be used once a node's source includes it.`];
  if (left.length < texts.length) return [...notes, left.length && `No node names ${namesOf(left)}.`];
  return app.show("kernel").openTexts(texts, earlier);
}

/** Gives notes for the user. `opened` says that a request came with them, and `hasSource` that a source did. */
function placeTensors(view, entries, { opened, hasSource }) {
  const notes = [];
  const place = (entry) => {
    try {
      if (!view.placeFile?.(entry)) return false;
      view.changed(`use ${entry.name}`, { opening: opened });
    } catch (error) {
      notes.push(error.message);
    }
    return true;
  };
  const isAwaited = ({ name }) => view.missingFiles?.().some(({ file }) => file === name);
  const homeless = [];
  for (const entry of entries) {
    const [isOwn, isPlaced] = [opened || isAwaited(entry), place(entry)];
    if (!isPlaced) homeless.push(entry.name);
    if (isOwn) early.tensors.delete(entry.name);
    else early.tensors.set(entry.name, { ...entry, isPlaced });
  }
  for (const entry of early.tensors.values()) {
    const fits = opened ? isAwaited(entry) : hasSource && !entry.isPlaced && !homeless.includes(entry.name);
    if (!fits || !place(entry)) continue;
    entry.isPlaced = true;
    notes.push(`It has ${entry.name} as you opened it before.`);
  }
  if (opened) early.tensors.clear();
  if (homeless.length)
    notes.push(`No tensor here is named like ${homeless.join(" or ")}. Drop it on the tensor that it is for.`);
  return notes;
}

async function open(app, files, target) {
  const [requests, tensors, models] = [".json", ".npy", ".onnx"].map((end) =>
    files.filter((file) => hasEnding(file, end)),
  );
  const others = files.filter((file) => ![requests, tensors, models].some((kind) => kind.includes(file)));
  // Beside a model, a file of any other name may be its external data.
  const data = others.filter(({ name }) => models.length && !hasCodeEnding(name));
  const names = files
    .filter((file) => !models.includes(file))
    .map((file) => (tensors.includes(file) ? plainName(file.name) : file.name));
  const repeated = names.find((name, i) => names.indexOf(name) < i);
  if (repeated) throw new Error(`Nothing was opened: two of the files are named ${repeated}.`);
  const row = tensorPlaceAt(target);
  if (row && files.length === tensors.length) return dropOnRow(app.current, row, tensors).then(() => []);

  const documents = await Promise.all(requests.map(documentOf));
  const naming = () => JSON.stringify([documents, app.current.content ?? null]);
  let texts = await textsOf(
    others.filter((file) => !data.includes(file)),
    (name) => [`${name}"`, `${name}\\`, `${name}>`].some((spelt) => naming().includes(spelt)),
  );
  const entries = await Promise.all(tensors.map(addFile));
  const [given, notes] = [texts, []];
  if (models.length) await app.show("model").upload([...models, ...data]);
  const opened = documents.length > 0 && !(await openLaunches(app, documents, requests));
  if (opened) {
    const outcome = await openRequest(app, documents[0], texts, [...early.texts.values()]);
    notes.push(...outcome.notes, ...placeTensors(app.current, entries, { opened }));
    if (notes.length) notes.unshift(`Opened ${documents[0].name}.`);
    texts = outcome.left;
  }
  if (texts.length) notes.push(...(await openTexts(app, texts, target)));
  for (const each of given) early.texts.set(each.name, each);
  if (!opened) notes.push(...placeTensors(app.current, entries, { opened, hasSource: texts.length > 0 }));
  return notes;
}

/** `target` is the element that they were dropped on, if any. */
export async function openFiles(app, files, target) {
  const main = document.querySelector("main");
  main.ariaBusy = "true";
  clearNotice();
  const notes = (await open(app, files, target).catch((error) => [error.message])).filter(Boolean);
  main.ariaBusy = null;
  if (notes.length) notify(notes.join(" "));
}
