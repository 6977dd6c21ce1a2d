// What the kernel, op, graph and model views share: saved work and its history, a toolbar, and a run's states.
import { Refusal, post, postWatching, problemsOf, unlessAborted } from "../core/api.js";
import { button, debounced, fill, h, state } from "../core/dom.js";
import { allSteps, historyOf } from "../core/history.js";
import { clone } from "../core/json.js";
import { uniqueId } from "../core/store.js";
import {
  fileNamed,
  fileTensors,
  filesOf,
  giveFile,
  keepFiles,
  missingFiles,
  restoreFiles,
  showWork,
  withWork,
} from "../core/tensor-files.js";
import { useFile } from "../core/tensors.js";
import { allWorks, currentWork, fromSnapshot, makeCurrent, saveWork, snapshot } from "../core/works.js";
import { dismissProblem, fieldProblems, showProblems, wayToField } from "../forms/problems.js";
import { refusal } from "../results/report.js";
import { pickFiles } from "../shell/drop.js";
import { showExport } from "../shell/export.js";
import { openFiles } from "../shell/opening.js";
import { banner, nameOf } from "./banner.js";
import { ResultsArea } from "./results-area.js";

const TRAVELS = { undo: ["Undo", "Control+Z"], redo: ["Redo", "Control+Shift+Z"] };

// The toolbar stays on top, and wraps on a narrow screen. What is scrolled to must stop below it.
const toolbars = new ResizeObserver((entries) => {
  for (const { target } of entries.filter((each) => each.target.isConnected))
    document.documentElement.style.setProperty("--toolbar", `${target.offsetHeight}px`);
});

function lackOf({ file, loc }) {
  const message = file
    ? `${file} has not been opened. Drop it on the page.`
    : "It has no file yet. Drop a .npy file on it.";
  return { code: "invalid_request", message, loc: [...loc, "file"] };
}

/**
 * A view has `draw()`, which shows `content`; `check()`, which judges it without a run; `call()`, which gives the
 * `{path, request}` to post; and `present(reply, request, stale)`, where `stale` says that the work was edited
 * during the run. One that opens requests has `contentFor(request, path)`, and one that keeps a result for when
 * its work returns has `recall()`.
 *
 * Whatever changes the work calls `edited` or `replace`, and so can be undone.
 */
export class Bench {
  form = h("div.form", { oninput: (event) => this.#input(event), onkeydown: (event) => this.#submit(event) });
  live = h("div.live", { "aria-live": "polite" });
  results = new ResultsArea();
  checkSoon = debounced(() => this.check());
  #banner = h("div.contents");
  #running;
  #stale = false;
  #saved;
  #history;
  #travelButtons = Object.entries(TRAVELS).map(([name, [label, keys]]) =>
    button(label, () => this.travel(name), { class: "quiet", name, "aria-keyshortcuts": keys }),
  );

  constructor(app, name, title, blank, invitation) {
    Object.assign(this, { app, name, invitation });
    this.work = currentWork(name) ?? { id: uniqueId(), view: name, content: blank, files: {} };
    this.#saved = snapshot(this.work);
    this.#history = historyOf(this.work);
    this.tools = h("div.row");
    this.runButton = button(["Run", h("kbd", { "aria-hidden": "true" }, "Ctrl ↵")], () => this.run(), {
      class: "primary",
      "aria-keyshortcuts": "Control+Enter",
    });
    this.exportButton = button("Export…", () => this.#export());
    // A header, or a model's external data, may have any name.
    const opener = button("Open…", () => pickFiles("", (files) => openFiles(app, files), true), {
      title: "Or drop files on the page",
    });
    const toolbar = h(
      "div.toolbar",
      h("h1", title),
      this.tools,
      this.results.chip,
      h("div.row.travel", this.#travelButtons),
      h("div.row", opener, this.exportButton, this.runButton),
    );
    toolbars.observe(toolbar);
    this.output = h("div.column", this.live, this.results.element);
    const columns = h("div.columns", this.form, this.output);
    this.element = h("div.view", toolbar, this.#banner, columns, this.results.spoken);
    this.clearResults();
  }

  get content() {
    return this.work.content;
  }

  /** The part of `content` that has the tensors of a run. */
  get request() {
    return this.content;
  }

  missingFiles() {
    return missingFiles(this.request, this.work);
  }

  start() {
    this.#drawTravel();
    this.#drawBanner();
    withWork(this.work, () => this.draw());
    return this.checkSoon.now();
  }

  /** Saving another tab's work makes a copy of it, so that waits for a change. */
  save() {
    if (this.#saved.text !== snapshot(this.work).text) this.#store();
  }

  /**
   * Makes what has changed since the last save a step of the history. `typedIn` is where it was typed, if it was.
   * `opening` says that it belongs to the step that opened a request, and is no edit of the user's.
   */
  edited(label, { typedIn, opening = false, outdates = true } = {}) {
    if (this.#saved.text !== snapshot(this.work).text) {
      if (!opening) this.#history.record({ ...this.#saved, label }, typedIn);
      this.work.edited ||= !opening;
      this.#store();
      this.#drawTravel();
      if (outdates) this.#outdate();
    }
    this.checkSoon();
  }

  /** What was here stays in the store, and so is set aside. `about` may have `origin`, `example` and `files`. */
  replace(content, about, label = `open ${about.origin}`) {
    const work = { view: this.name, content, files: {}, ...about };
    this.#history.record({ ...snapshot(this.work), label });
    saveWork(work);
    this.#become(work);
  }

  /** `direction` is "undo" or "redo". */
  travel(direction) {
    const step = this.#history.move(direction, snapshot(this.work));
    if (!step) return;
    const work = fromSnapshot(step);
    const same = work.id === this.work.id;
    saveWork(work);
    keepFiles(work);
    this.#history.rename(step.id, work);
    this.#become(work, same);
    this.results.spoken.textContent = `${TRAVELS[direction][0]}: ${step.label}`;
  }

  open(origin, request, path, files = {}) {
    this.replace(this.contentFor(request, path), { origin, files });
  }

  async post(path, request, signal, onProgress) {
    const missing = missingFiles(request, this.work);
    if (missing.length) throw new Refusal(missing.map(lackOf));
    return (onProgress ? postWatching : post)(path, request, filesOf(request, this.work), signal, onProgress);
  }

  runExample(example, variant) {
    this.replace(this.contentFor(clone(example[variant]), example.path), {
      origin: `${example.name}, ${variant}`,
      example: { name: example.name, variant },
    });
    this.#banner.querySelector("[aria-pressed=true]").focus({ preventScroll: true });
    return this.run();
  }

  /** Gives a .npy file to the tensors that name it, or else to `namesake`. Says whether any took it. */
  adoptFile(entry, request, namesake) {
    const named = fileTensors(request).filter(({ file }) => file === entry.name);
    const awaitsAnother = namesake?.file && !fileNamed(namesake.file, this.work);
    if (named.length) giveFile(this.work, named, entry);
    else if (namesake && !awaitsAnother) useFile(this.work, namesake, entry);
    else return false;
    return true;
  }

  /** For a change that no control has shown. */
  changed(label, options) {
    withWork(this.work, () => this.draw());
    this.edited(label, options);
  }

  clearResults() {
    this.#running?.abort();
    this.#running = undefined;
    this.results.show(state("empty", "Nothing has run yet", this.invitation));
  }

  /** What stands in place of the results: `element` in a run, `stopped()` after `stop`, and maybe `onProgress`. */
  waiting(stop) {
    const why = "The first run of a kernel also builds it, which can take some seconds.";
    return {
      element: state("waiting", "Running…", why, h("br"), button("Stop waiting", stop)),
      stopped: () => state("empty", "Stopped waiting", "The server may still finish the run."),
    };
  }

  showProblems(problems) {
    showProblems(this.form, problems);
  }

  wayTo(place) {
    return wayToField(this.form, place);
  }

  /** `overrides` are keys of the request, for this run alone. */
  async run(overrides) {
    if (this.runButton.disabled) return;
    this.#running?.abort();
    const running = (this.#running = new AbortController());
    const waiting = this.waiting(() => running.abort());
    this.results.show(waiting.element, { busy: true });
    let show;
    try {
      await unlessAborted(this.checkSoon.now(), running.signal);
      this.#stale = false;
      const { path, request } = clone(await this.#checkedCall());
      const reply = await this.post(path, { ...request, ...overrides }, running.signal, waiting.onProgress);
      show = () => this.present(reply, request, this.#stale);
    } catch (error) {
      show = () => (running.signal.aborted ? waiting.stopped() : this.#refused(error));
    }
    if (running !== this.#running) return;
    this.results.show(show(), { speaks: true });
    if (this.#stale) this.results.outdate();
    else this.#reveal();
  }

  /** For outputs that came as summaries. */
  runForValues() {
    return this.run({ returns: "base64" });
  }

  #reveal() {
    // In one column the results lie below the form, out of sight.
    if (this.output.offsetLeft === this.form.offsetLeft) this.results.element.scrollIntoView();
    else this.results.element.firstChild.scrollIntoView({ block: "nearest" });
  }

  #store() {
    const { id } = this.work;
    saveWork(this.work);
    this.#saved = snapshot(this.work);
    if (id === this.work.id) return;
    this.#history.rename(id, this.work);
    this.#history.id = this.work.id;
    this.#drawBanner();
  }

  #outdate() {
    this.#stale = true;
    this.results.outdate();
  }

  #checkedCall() {
    const problems = fieldProblems(this.form);
    if (problems.length) throw new Refusal(problems);
    return withWork(this.work, () => this.call());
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
      const call = await this.#checkedCall();
      showExport(call, filesOf(call.request, this.work));
    } catch (error) {
      this.results.show(this.#refused(error), { speaks: true });
      this.#reveal();
    }
  }

  #input({ target, detail }) {
    dismissProblem(target);
    const names = [target.closest(".group")?.ariaLabel, target.labels?.[0]?.firstChild.textContent].filter(Boolean);
    this.edited(detail?.label ?? `change ${names.join("'s ")}`, { typedIn: target.type === "text" && target });
  }

  #submit({ key, ctrlKey, metaKey, target }) {
    if (key === "Enter" && !ctrlKey && !metaKey && target.matches(".field input[type=text]")) this.run();
  }

  /** `same` says that it is another state of the work on the page, whose results then stay. */
  #become(work, same = false) {
    this.work = work;
    this.#saved = snapshot(work);
    this.#history.id = work.id;
    makeCurrent(work);
    if (this.app.current === this) showWork(work);
    if (same) this.#outdate();
    else this.clearResults();
    fill(this.live);
    this.forget?.();
    this.start();
    const kept = !same && this.recall?.();
    if (kept) this.results.show(kept);
  }

  /** Another tab may have changed the work, or given it files, since it was listed. */
  async #resume(listed) {
    const works = allWorks();
    await restoreFiles([...works, ...allSteps()]);
    this.#history.record({ ...snapshot(this.work), label: `go back to ${nameOf(listed)}` });
    this.#become(works.find(({ id }) => id === listed.id) ?? listed);
  }

  #drawTravel() {
    for (const each of this.#travelButtons) {
      const step = this.#history[each.name].at(-1);
      each.disabled = !step;
      each.title = step ? `${each.textContent}: ${step.label}` : `Nothing to ${each.name}`;
    }
  }

  #drawBanner() {
    const actions = {
      resume: (work) => this.#resume(work),
      runExample: (example, variant) => this.runExample(example, variant),
      redraw: () => this.#drawBanner(),
    };
    fill(this.#banner, banner(this.work, this.app.examples, actions));
  }
}
