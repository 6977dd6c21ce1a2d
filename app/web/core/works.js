// A piece of work is `{id, view, content, files, origin, example, edited, tab, time}`. Each is stored by itself, and
// only the tab that made it writes to it, so that neither another piece nor another tab can overwrite it.
import { forget, load, namesFrom, recall, remember, save, uniqueId } from "./store.js";

const PREFIX = "work.";
const MOST_UNEDITED = 10;

// A reload keeps the tab's name. It is stored only between pages, since a duplicated tab gets a copy of the storage.
const tab = recall("tab") || uniqueId();
remember("tab", "");
addEventListener("pagehide", () => remember("tab", tab));
addEventListener("pageshow", () => remember("tab", ""));

/** The newest first. */
export const allWorks = () =>
  namesFrom(PREFIX)
    .map((name) => load(name, null))
    .filter(Boolean)
    .sort((one, other) => other.time - one.time);

const worksOf = (view) => allWorks().filter((work) => work.view === view);

export function currentWork(view) {
  const works = worksOf(view);
  const work = works.find(({ id }) => id === recall(view)) ?? works[0];
  if (work) makeCurrent(work);
  return work;
}

export const makeCurrent = ({ view, id }) => remember(view, id);

export function saveWork(work) {
  if (work.tab !== tab) Object.assign(work, { id: uniqueId(), tab });
  work.time = Date.now();
  makeCurrent(work);
  return save(PREFIX + work.id, work);
}

export const discardWork = ({ id }) => forget(PREFIX + id);

/** All that was edited, then the last file that was only opened. */
export function worksBeside({ view, id }) {
  const others = worksOf(view).filter((work) => work.id !== id);
  const unedited = others.filter(({ edited }) => !edited);
  unedited.slice(MOST_UNEDITED).forEach(discardWork);
  const opened = unedited.filter(({ origin, example }) => origin && !example).slice(0, 1);
  return [...others.filter(({ edited }) => edited), ...opened];
}

/** Takes over what was stored as one entry for each view, with files known by their names alone. */
export function upgradeWorks(views) {
  for (const view of views) {
    const old = load(view, null);
    if (!old) continue;
    const kept = [old.own, old.content].filter(Boolean).map((content) => {
      const names = JSON.stringify(content).match(/[\w.-]+\.npy/gi) ?? [];
      return saveWork({ view, content, files: Object.fromEntries(names.map((name) => [name, name])), edited: true });
    });
    if (kept.every(Boolean)) forget(view);
  }
}
