import { button, fill, h } from "../core/dom.js";
import { outdated } from "../results/report.js";

const TONES = ["ok", "error", "warning"];

/** A view's results, with two echoes of their verdict: `chip`, for the toolbar, and `spoken`, for a screen reader. */
export class ResultsArea {
  element = h("div.results", { role: "region", "aria-label": "Results" });
  spoken = h("p.unseen", { role: "status" });
  chip = button("", () => this.element.scrollIntoView(), { title: "Go to the results", hidden: true });

  /** `busy` says that they only stand in for those of a run. */
  show(children, { busy = false, speaks = false } = {}) {
    fill(this.element, children);
    this.element.ariaBusy = busy ? "true" : null;
    this.spoken.textContent = speaks ? this.element.querySelector("strong").textContent : "";
    this.#echo();
  }

  outdate() {
    const fresh = this.element.querySelector(".verdict:not(.stale)");
    if (!fresh) return;
    fresh.replaceWith(outdated(fresh));
    this.spoken.textContent = this.element.querySelector(".verdict div").textContent;
    this.#echo();
  }

  #echo() {
    const verdict = this.element.querySelector(".verdict");
    this.chip.hidden = !verdict && !this.element.ariaBusy;
    this.chip.className = `outcome ${TONES.find((tone) => verdict?.classList.contains(tone)) ?? "plain"}`;
    this.chip.textContent = verdict?.querySelector("strong").textContent ?? "Running…";
  }
}
