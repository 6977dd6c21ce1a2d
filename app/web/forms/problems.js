import { h } from "../core/dom.js";
import { locKey } from "./fields.js";

let serial = 0;

/** The deepest field on the way to `loc`. Steps that the form does not have, such as a union's tag, are passed over. */
function placeOf(form, loc = []) {
  const places = new Map([...form.querySelectorAll("[data-loc]")].reverse().map((each) => [each.dataset.loc, each]));
  let reached = [];
  for (const step of loc) {
    const prefix = locKey([...reached, step]).slice(0, -1);
    if ([...places.keys()].some((key) => key === `${prefix}]` || key.startsWith(`${prefix},`))) reached.push(step);
  }
  while (reached.length && !places.has(locKey(reached))) reached = reached.slice(0, -1);
  return reached.length ? places.get(locKey(reached)) : undefined;
}

const controlOf = (place) => place.querySelector("input, select, button");

function unmark(control) {
  control.removeAttribute("aria-invalid");
  control.removeAttribute("aria-describedby");
}

/** What the fields' own checks find. */
export const fieldProblems = (form) =>
  [...form.querySelectorAll("input")].map((input) => input.problem?.()).filter(Boolean);

export function showProblems(form, problems) {
  for (const old of form.querySelectorAll(".problem")) old.remove();
  form.querySelectorAll("[aria-invalid]").forEach(unmark);
  for (const problem of problems) {
    const place = problem.line ? undefined : placeOf(form, problem.loc);
    if (!place) continue;
    const note = h("p.problem", { id: `problem-${++serial}` }, problem.message);
    if (place.matches(".field")) {
      place.after(note);
      controlOf(place).setAttribute("aria-invalid", "true");
      controlOf(place).setAttribute("aria-describedby", note.id);
    } else place.append(note);
    for (let fold = place.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  }
}

/** What the server said of a field no longer holds once it is edited. */
export function dismissProblem(control) {
  document.getElementById(control.getAttribute("aria-describedby"))?.remove();
  unmark(control);
}

/** An action that takes the focus to the problem's field, if the form has one. */
export const wayToField = (form, { loc }) =>
  placeOf(form, loc) && (() => controlOf(placeOf(form, loc) ?? form)?.focus());
