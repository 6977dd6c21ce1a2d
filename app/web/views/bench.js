// What the kernel, op, graph and model views share: saved work, a toolbar, an example's banner, and a run's states.
import { post, problemsOf } from "../core/api.js";
import { button, debounced, fill, h, state } from "../core/dom.js";
import { clone } from "../core/json.js";
import { load, save } from "../core/store.js";
import { fileTensors, useFile } from "../core/tensor-files.js";
import { dismissProblem, showProblems, wayToField } from "../forms/problems.js";
import { refusal } from "../results/report.js";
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

  constructor(app, name, title, blank, invitation) {
    Object.assign(this, { app, name, invitation });
    this.work = load(name, { content: blank });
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
    this.draw();
    return this.checkSoon.now();
  }

  save() {
    save(this.name, this.work);
  }

  edited() {
    this.save();
    this.#results.classList.add("edited");
    this.checkSoon();
  }

  /** The user's own work is set aside, not lost. */
  replace(content, example) {
    const own = this.work.example ? this.work.own : this.content;
    this.#become({ content, example, own });
  }

  open(request, path) {
    this.replace(this.contentFor(request, path));
  }

  runExample(example, variant) {
    this.replace(this.contentFor(clone(example[variant]), example.path), { name: example.name, variant });
    this.#banner.querySelector("[aria-pressed=true]").focus({ preventScroll: true });
    return this.run();
  }

  /** Gives a .npy file to the tensors that name it, or else to `namesake`. */
  adoptFile(entry, request, namesake) {
    const named = [...fileTensors(request)].some(({ file }) => file === entry.name);
    if (!named && !namesake) return false;
    if (!named) useFile(namesake, entry);
    this.draw();
    this.edited();
    return true;
  }

  clearResults() {
    this.#running?.abort();
    this.#running = undefined;
    this.#results.removeAttribute("aria-busy");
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
      this.#results.classList.remove("edited");
      const { path, request } = clone(this.call());
      const reply = await post(path, request, running.signal);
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
    // In one column the results lie below the form, out of sight.
    if (this.output.offsetTop > this.form.offsetTop) this.output.scrollIntoView();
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
      showExport(this.call());
    } catch (error) {
      fill(this.#results, this.#refused(error));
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
    this.save();
    this.clearResults();
    fill(this.live);
    this.forget?.();
    this.start();
  }

  #drawBanner() {
    const { example: chosen, own } = this.work;
    const example = this.app.examples.find(({ name }) => name === chosen?.name);
    const back = own && button("Back to my work", () => this.#become({ content: own }), { class: "quiet" });
    if (!example) {
      const dismiss = button("Dismiss", () => (delete this.work.own, this.save(), this.#drawBanner()), {
        class: "quiet",
      });
      return fill(
        this.#banner,
        own && h("section.banner.row", h("span.muted", "What was here before is set aside."), back, dismiss),
      );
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
    fill(this.#banner, h("section.banner", { "aria-label": "Example" }, head, changes));
  }
}
