import { notify } from "./dom.js";
import { parseOr } from "./json.js";

let warned = false;
// What the browser had no room for lasts here until a reload.
const unsaved = new Map();

// `crypto.randomUUID` needs HTTPS.
export const uniqueId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

export function load(name, fallback) {
  try {
    return parseOr(unsaved.get(name) ?? localStorage.getItem(`fencepost.${name}`), null) ?? fallback;
  } catch {
    return fallback;
  }
}

/** Says whether it will survive a reload. */
export function save(name, value) {
  const text = JSON.stringify(value);
  try {
    localStorage.setItem(`fencepost.${name}`, text);
    unsaved.delete(name);
    return true;
  } catch {
    if (!warned) notify("This browser has no room for your work, so it will not survive a reload. Export it instead.");
    warned = true;
    unsaved.set(name, text);
    return false;
  }
}

function ifStorage(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

export function forget(name) {
  unsaved.delete(name);
  ifStorage(() => localStorage.removeItem(`fencepost.${name}`));
}

export function namesFrom(prefix) {
  const stored = (ifStorage(() => Object.keys(localStorage)) ?? []).map((key) => key.replace(/^fencepost\./, ""));
  return [...new Set([...stored, ...unsaved.keys()])].filter((name) => name.startsWith(prefix));
}

/** For this tab alone. */
export const remember = (name, text) => ifStorage(() => sessionStorage.setItem(`fencepost.${name}`, text));

export const recall = (name) => ifStorage(() => sessionStorage.getItem(`fencepost.${name}`));
