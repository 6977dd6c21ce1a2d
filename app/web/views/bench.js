// What the kernel, op, graph and model views share: saved work, a toolbar, an example's banner, and a run's states.
import { Refusal, post, problemsOf } from "../core/api.js";
import { button, debounced, dialog, fill, h, state } from "../core/dom.js";
import { clone } from "../core/json.js";
import { fileTensors, filesOf, giveFile, restoreFiles, showWork, useFile, withWork } from "../core/tensor-files.js";
import { allWorks, currentWork, discardWork, makeCurrent, saveWork, worksBeside } from "../core/works.js";
import { dismissProblem, fieldProblems, showProblems, wayToField } from "../forms/problems.js";
import { outdated, refusal } from "../results/report.js";
import { difference } from "../shell/diff.js";
import { pickFiles } from "../shell/drop.js";
import { showExport } from "../shell/export.js";
import { ACCEPTED, openFiles } from "../shell/opening.js";

/**
 * A view has `draw()`, which shows `content`; `check()`, which judges it without a run; `call()`, which gives the
 * `{path, request}` to post; and `present(reply, request)`. One that opens requests has `contentFor(request, path)`.
 */
export class Bench {
  form = h("div.form", { oninput: (event) => this.#input(event), onkeydown: (event) => this.#submit(event) });
  live = h("div.live", { "aria-live": "polite" });
  checkSoon = debounced(() => this.check());
  #banner = h("div.contents");
  #results = h("div.results", { role: "region", "aria-label": "Results" });
  #spoken = h("p.unseen", { role: "status" });
  #running;
  #stale = false;
  #saved;

  constructor(app, name, title, blank, invitation) {
    Object.assign(this, { app, name, invitation });
    this.work = currentWork(name) ?? { view: name, content: blank, files: {} };
    this.#saved = this.#snapshot();
    this.tools = h("div.row");
    this.runButton = button(["Run", h("kbd", { "aria-hidden": "true" }, "Ctrl ↵")], () => this.run(), {
      class: "primary",
      "aria-keyshortcuts": "Control+Enter",
    });
    this.exportButton = button("Export…", () => this.#export());
    const opener = button("Open…", () => pickFiles(ACCEPTED, (files) => openFiles(app, files), true), {
      title: "Or drop files on the page",
    });
    const toolbar = h(
      "div.toolbar",
      h("h1", title),
      this.tools,
      h("div.row.end", opener, this.exportButton, this.runButton),
    );
    this.output = h("div.column", this.live, this.#results);
    this.element = h("div.view", toolbar, this.#banner, h("div.columns", this.form, this.output), this.#spoken);
    this.clearResults();
  }

  get content() {
    return this.work.content;
  }

  start() {
    this.#drawBanner();
    withWork(this.work, () => this.draw());
    return this.checkSoon.now();
  }

  /** Saving another tab's work makes a copy of it, so that waits for a change. */
  save() {
    if (this.#saved === this.#snapshot()) return;
    this.#saved = this.#snapshot();
    const { id } = this.work;
    saveWork(this.work);
    if (id && id !== this.work.id) this.#drawBanner();
  }

  /** `opening` says that the change is part of opening files, and no edit of the user's. */
  edited(opening = false) {
    this.work.edited ||= !opening;
    this.save();
    this.#stale = true;
    this.#showStale();
    this.checkSoon();
  }

  /** What was here stays in the store, and so is set aside. `about` may have `origin`, `example` and `files`. */
  replace(content, about) {
    const work = { view: this.name, content, files: {}, ...about };
    saveWork(work);
    this.#become(work);
  }

  open(origin, request, path) {
    this.replace(this.contentFor(request, path), { origin });
  }

  post(path, request, signal) {
    return post(path, request, filesOf(request, this.work), signal);
  }

  runExample(example, variant) {
    this.replace(this.contentFor(clone(example[variant]), example.path), {
      origin: `${example.name}, ${variant}`,
      example: { name: example.name, variant },
    });
    this.#banner.querySelector("[aria-pressed=true]").focus({ preventScroll: true });
    return this.run();
  }

  /** Gives a .npy file to the tensors that name it, or else to `namesake`. */
  adoptFile(entry, request, namesake, opening) {
    const named = [...fileTensors(request)].filter(({ file }) => file === entry.name);
    if (named.length) giveFile(this.work, named, entry);
    else if (namesake) useFile(this.work, namesake, entry);
    else return false;
    this.draw();
    this.edited(opening);
    return true;
  }

  clearResults() {
    this.#running?.abort();
    this.#running = undefined;
    this.#results.removeAttribute("aria-busy");
    this.#spoken.textContent = "";
    fill(this.#results, state("empty", "Nothing has run yet", this.invitation));
  }

  showProblems(problems) {
    showProblems(this.form, problems);
  }

  wayTo(place) {
    return wayToField(this.form, place);
  }

  async run() {
    if (this.runButton.disabled) return;
    this.#running?.abort();
    const running = (this.#running = new AbortController());
    const stop = button("Stop waiting", () => running.abort());
    this.#results.setAttribute("aria-busy", "true");
    this.#spoken.textContent = "";
    fill(
      this.#results,
      state(
        "waiting",
        "Running…",
        "The first run of a kernel also builds it, which can take some seconds.",
        h("br"),
        stop,
      ),
    );
    let show;
    try {
      await this.checkSoon.now();
      this.#stale = false;
      const { path, request } = clone(this.#checkedCall());
      const reply = await this.post(path, request, running.signal);
      show = () => this.present(reply, request);
    } catch (error) {
      show = () =>
        running.signal.aborted
          ? state("empty", "Stopped waiting", "The server may still finish the run.")
          : this.#refused(error);
    }
    if (running !== this.#running) return;
    fill(this.#results, show());
    this.#results.removeAttribute("aria-busy");
    this.#spoken.textContent = this.#results.querySelector("strong").textContent;
    this.#showStale();
    // In one column the results lie below the form, out of sight.
    if (this.output.offsetTop > this.form.offsetTop) this.output.scrollIntoView();
  }

  #snapshot() {
    return JSON.stringify([this.content, this.work.files]);
  }

  #checkedCall() {
    const problems = fieldProblems(this.form);
    if (problems.length) throw new Refusal(problems);
    return withWork(this.work, () => this.call());
  }

  #showStale() {
    const fresh = this.#stale && this.#results.querySelector(".verdict:not(.stale)");
    if (!fresh) return;
    fresh.replaceWith(outdated(fresh));
    this.#spoken.textContent = this.#results.querySelector(".verdict div").textContent;
  }

  #refused(error) {
    const problems = problemsOf(error);
    // The refusal says all that the live check did.
    this.live.querySelector(".complaint")?.remove();
    this.showProblems(problems);
    return refusal(problems, (place) => this.wayTo(place));
  }

  async #export() {
    try {
      await this.checkSoon.now();
      const call = this.#checkedCall();
      showExport(call, filesOf(call.request, this.work));
    } catch (error) {
      fill(this.#results, this.#refused(error));
      this.#spoken.textContent = this.#results.querySelector("strong").textContent;
    }
  }

  #input({ target }) {
    dismissProblem(target);
    this.edited();
  }

  #submit({ key, ctrlKey, metaKey, target }) {
    if (key === "Enter" && !ctrlKey && !metaKey && target.matches(".field input[type=text]")) this.run();
  }

  #become(work) {
    this.work = work;
    this.#saved = this.#snapshot();
    makeCurrent(work);
    if (this.app.current === this) showWork(work);
    this.clearResults();
    fill(this.live);
    this.forget?.();
    this.start();
  }

  /** Another tab may have changed the work, or given it files, since it was listed. */
  async #resume(listed) {
    const works = allWorks();
    await restoreFiles(works);
    this.#become(works.find(({ id }) => id === listed.id) ?? listed);
  }

  #asideRow(work) {
    const name = [work.origin ?? "Your own", work.origin && work.edited && "edited"].filter(Boolean).join(", ");
    const discard = () => (discardWork(work), this.#drawBanner());
    const ask = () => {
      const confirm = button("Discard", () => (box.close(), discard()), { class: "primary" });
      const question = h("p", `${name}: its edits and its files will be gone, for every tab.`);
      const box = dialog("Discard this work?", h("div.key", question, h("div.row", confirm)));
    };
    return h(
      "li.row",
      button(name, () => this.#resume(work)),
      h("small", new Date(work.time).toLocaleString()),
      button("Discard…", ask, { class: "quiet" }),
    );
  }

  #drawBanner() {
    const chosen = this.work.example;
    const example = this.app.examples.find(({ name }) => name === chosen?.name);
    const aside = worksBeside(this.work);
    const own = aside.find((work) => !work.example) ?? aside[0];
    const back = own && button("Back to my work", () => this.#resume(own), { class: "quiet" });
    const rows = aside.map((work) => this.#asideRow(work));
    const list = own && h("details.aside", h("summary", `Set aside (${aside.length})`), h("ul", rows));
    if (!example) {
      const head = h("div.row", h("span.muted", "Other work is set aside."), back);
      return fill(this.#banner, own && h("section.banner", head, list));
    }
    const variant = (name, label) =>
      button(label, () => this.runExample(example, name), { "aria-pressed": String(name === chosen.variant) });
    const head = h(
      "div.banner-head",
      h("p", h("code", example.name), " ", example.about),
      h("div.row", h("div.segments", variant("faulty", "Run faulty"), variant("fixed", "Run the fix")), back),
    );
    const changes = h(
      "details",
      { open: chosen.variant === "fixed" },
      h("summary", "What the fix changes"),
      difference(example.faulty, example.fixed),
    );
    fill(this.#banner, h("section.banner", { "aria-label": "Example" }, head, changes, list));
  }
}
