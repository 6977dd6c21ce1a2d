import { notify } from "./dom.js";
import { parseOr } from "./json.js";

let warned = false;

export function load(name, fallback) {
  try {
    return parseOr(localStorage.getItem(`fencepost.${name}`), null) ?? fallback;
  } catch {
    return fallback;
  }
}

export function save(name, value) {
  try {
    localStorage.setItem(`fencepost.${name}`, JSON.stringify(value));
  } catch {
    if (!warned) notify("This browser has no room for your work, so it will not survive a reload. Export it instead.");
    warned = true;
  }
}
