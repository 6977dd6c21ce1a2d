import { newest, post } from "../core/api.js";
import { button, fill, h, panel } from "../core/dom.js";
import { cloneWithInactive } from "../core/inactive.js";
import { addHeaders, mainOf, supplyHeaders } from "../core/includes.js";
import { clone } from "../core/json.js";
import { withWork } from "../core/tensor-files.js";
import { sparing } from "../core/tensors.js";
import { Editor } from "../editor/editor.js";
import { marksOf } from "../editor/marks.js";
import { argumentRows } from "../forms/arguments.js";
import { refill } from "../forms/fields.js";
import { followGuesses, markArgument, markRange } from "../forms/guesses.js";
import { addHeader, headerActions } from "../forms/headers.js";
import { RUN_PATH, launchFields } from "../forms/launch-fields.js";
import {
  coversParameters,
  fitsParameters,
  hasInactiveLaunch,
  inactiveNames,
  launchText,
  matchArguments,
  resetLaunch,
  switchKernel,
} from "../forms/launch.js";
import { SEARCH_KEYS, SEARCH_PATH, searchOf } from "../forms/search.js";
import { problemList } from "../results/findings.js";
import { report } from "../results/report.js";
import { pointText, searchProgress, searchReport } from "../results/search.js";
import { Bench } from "./bench.js";

const FIRST = `// Each element takes the value of the next. What does the last one read?
kernel void shift(global const float *x, global float *y) {
    int i = get_global_id(0);
    y[i] = x[i + 1];
}
`;
const NEW = `kernel void copy(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = x[i];
}
`;

const starter = (source) => ({
  source,
  global_size: markRange([16]),
  args: [
    { name: "x", role: "input", shape: [16], fill: { kind: "arange" } },
    { name: "y", role: "output", shape: [16] },
  ].map((argument) => markArgument(argument, ["shape"])),
});

const idOf = ({ file }) => file ?? "source";

export class KernelView extends Bench {
  #editor = new Editor((id, text) => {
    if (id === "source") this.content.source = text;
    else this.content.headers[id] = text;
    this.edited("typing", { typedIn: id });
  });
  #launch = h("div.fields.padded");
  #arguments = h("div.groups", { "data-loc": '["args"]' });
  #kernels;
  // The signature that the arguments last followed.
  #signature;
  #asked;
  #checking;
  #failed = false;
  // Of a source that was opened over a launch, until it compiles: that launch, and whether it was the user's own.
  #opened;
  // The last search, with its request, for when the user comes back from one of its launches.
  #searched;

  constructor(app) {
    super(
      app,
      "kernel",
      "Kernel",
      starter(FIRST),
      "Run the kernel to see its findings, a map of each buffer, and its outputs.",
    );
    // The editor reports its own edits, and typing in its search box is none.
    this.#editor.element.addEventListener("input", (event) => event.stopPropagation());
    this.#editor.onAdd = () => addHeader(this.content, this.#headersChanged);
    const title = "Start another kernel. Your edits are set aside.";
    fill(
      this.tools,
      button("New", () => this.#startAnew(), { class: "quiet", title }),
    );
    fill(this.form, this.#editor.element, panel("Launch", this.#launch), panel("Arguments", this.#arguments));
    this.forget();
  }

  forget() {
    this.#kernels = this.#signature = this.#opened = this.#asked = undefined;
    this.#editor.setMarks([]);
  }

  contentFor(request) {
    return { ...request, source: request.source ?? this.content.source, args: request.args ?? [] };
  }

  /** A header that none of `texts` supplies may be among the `earlier` ones. Gives notes for the user. */
  async openTexts(texts, earlier) {
    // Whether a file is the same kernel again is told from the signature of the one before.
    await this.checkSoon.now();
    const content = cloneWithInactive(this.content);
    const main = mainOf(texts, content);
    const headers = texts.filter((each) => each !== main);
    if (main) content.source = main.text;
    const notes = [...addHeaders(content, headers), ...supplyHeaders(content, earlier)];
    const kept = Object.values(content.headers ?? {});
    const overwrites = Object.values(this.content.headers ?? {}).some((text) => !kept.includes(text));
    const { name } = main ?? texts[0];
    if (main || overwrites) {
      const [kernels, signature, { edited, origin, example }] = [this.#kernels, this.#signature, this.work];
      this.replace(content, { origin: name, files: { ...this.work.files } });
      [this.#kernels, this.#signature] = [kernels, signature];
      if (main && origin !== name) this.#opened = { launch: launchText(content), own: edited || (origin && !example) };
    } else {
      this.work.content = content;
      this.changed(`open ${name}`);
    }
    await this.checkSoon.now();
    return main ? notes : [`Opened ${headers.map((each) => each.name).join(", ")} among the headers.`, ...notes];
  }

  changed(label, options) {
    if (this.#signature) followGuesses(this.content, this.#signature, this.work);
    super.changed(label, options);
  }

  placeFile(entry) {
    const namesake = this.content.args.find(({ name, role }) => role && `${name}.npy` === entry.name);
    return this.adoptFile(entry, this.content, namesake);
  }

  draw() {
    const { source, headers } = this.content;
    const actions = (id) => headerActions(() => this.content, id, this.#headersChanged);
    const tabs = Object.entries(headers ?? {}).map(([id, text]) => ({ id, label: id, text, ...actions(id) }));
    this.#editor.setFiles([{ id: "source", label: "source", text: source }, ...tabs]);
    this.#drawLaunch();
    this.#drawArguments();
    this.#nameRun();
  }

  edited(label, options) {
    super.edited(label, options);
    this.#nameRun();
  }

  check() {
    const { source, headers, options, device } = this.content;
    const body = { source, headers, options, device, ...(String(options).includes("{") && searchOf(this.content)) };
    const asked = JSON.stringify(body);
    if (asked !== this.#asked || this.#failed) {
      this.#asked = asked;
      this.#checking = this.#takeSignatures(post("/v1/kernels/signature", body));
    }
    return this.#checking;
  }

  call() {
    if (this.#searches) return { path: SEARCH_PATH, request: this.content };
    return {
      path: RUN_PATH,
      request: sparing(
        Object.fromEntries(Object.entries(this.content).filter(([key]) => !SEARCH_KEYS.includes(key))),
        this.content.args.filter(({ role }) => role && role !== "input"),
      ),
    };
  }

  waiting(stop) {
    if (!this.#searches) return super.waiting(stop);
    const request = clone(this.content);
    const present = (sofar) => this.present(sofar, request, JSON.stringify(request) !== JSON.stringify(this.content));
    return searchProgress(stop, this.#searchActions, present);
  }

  recall() {
    const { reply, request } = this.#searched ?? {};
    return JSON.stringify(request) === JSON.stringify(this.content) && this.present(reply, request, false);
  }

  present(reply, request, stale) {
    this.showProblems([]);
    if (request.vary != null) return this.#presentSearch(reply, request, stale);
    const first = reply.diagnostics.findings.find(({ line }) => line);
    this.#editor.showRun(marksOf(reply.diagnostics, idOf), first && { ...first, id: idOf(first) }, stale);
    const produced = request.args.filter(({ role }) => role === "output" || role === "scratch").map(({ name }) => name);
    const expected = request.args.filter(({ expect }) => expect).map(({ name }) => ({ buffer: name }));
    return report(reply, {
      wayTo: (place) => this.wayTo(place),
      produced,
      expected,
      onFetch: () => this.runForValues(),
    });
  }

  showProblems(problems) {
    super.showProblems(problems);
    this.#editor.setMarks(problems.map((problem) => ({ ...problem, id: idOf(problem), severity: "error" })));
  }

  wayTo(place) {
    return this.#editor.wayTo({ ...place, id: idOf(place) }) ?? super.wayTo(place);
  }

  get #searches() {
    return this.content.vary != null;
  }

  get #searchActions() {
    const files = { ...this.work.files };
    const open = ({ request, values }) => {
      this.replace(this.contentFor(clone(request)), { origin: `the launch at ${pointText(values)}`, files });
      this.runButton.focus();
      return this.run();
    };
    return { open, wayTo: (place) => this.wayTo(place) };
  }

  #headersChanged = (label, shown) => {
    this.changed(label);
    this.#editor.open(shown);
  };

  #startAnew() {
    this.replace(starter(NEW), {}, "start a new kernel");
    this.#editor.open("source");
  }

  #nameRun() {
    this.runButton.firstChild.textContent = this.#searches ? "Search" : "Run";
  }

  #presentSearch(reply, request, stale) {
    this.#searched = { reply, request };
    const findings = [...reply.failures, ...reply.warnings].map(({ finding }) => finding);
    const first = findings.find(({ line }) => line);
    const marks = marksOf({ findings, not_checked: reply.not_checked }, idOf);
    this.#editor.showRun(marks, first && { ...first, id: idOf(first) }, stale);
    return searchReport(reply, this.#searchActions);
  }

  #takeSignatures = newest((reply, problems) => {
    this.#failed = problems.length > 0;
    if (reply) this.#follow(reply.kernels);
    this.showProblems(problems);
    const title = problems[0]?.code === "build_failed" ? "It does not compile yet" : "The signature cannot be read";
    fill(
      this.live,
      this.#failed &&
        h(
          "div.complaint",
          panel(
            title,
            problemList(problems, (place) => this.wayTo(place)),
          ),
        ),
    );
  });

  /** Redraws only what changed, so that a field in use keeps its focus. */
  #follow(kernels) {
    const request = this.content;
    const outline = () => [
      JSON.stringify([this.#choices, request.kernel, launchText({ ...request, args: null })]),
      JSON.stringify([this.#signature?.parameters, request.args, inactiveNames(request)]),
    ];
    const before = outline();
    const [known, previous] = [this.#kernels, this.#signature];
    const isKnown = ({ name }) => known?.some((each) => each.name === name);
    // A name that a request came with is not swapped for another. One that was edited away is.
    const signature =
      kernels.find(({ name }) => name === (request.kernel ?? previous?.name)) ??
      (known || !request.kernel ? (kernels.find((each) => !isKnown(each)) ?? kernels[0]) : undefined);
    this.#kernels = kernels;
    if (signature) {
      this.#take(signature, isKnown(signature) || hasInactiveLaunch(request, signature.name));
      this.save();
    }
    const after = outline();
    if (before[0] !== after[0]) this.#drawLaunch();
    if (before[1] !== after[1] || !request.args.length) this.#drawArguments();
  }

  /** `distinct` says that a kernel of another name than the last is another kernel, and not that one renamed. */
  #take(signature, distinct) {
    const [request, previous] = [this.content, this.#signature];
    if (this.#kernels.length > 1 || request.kernel) request.kernel = signature.name;
    if (previous && previous.name !== signature.name && distinct) switchKernel(request, signature, previous);
    else {
      if (this.#isUnrelated(signature) || (!request.args.length && !request.global_size))
        resetLaunch(request, signature);
      matchArguments(request, signature, previous);
    }
    followGuesses(request, signature, this.work);
    [this.#signature, this.#opened] = [signature, undefined];
  }

  /** Whether a source that was just opened has nothing to do with the launch that it found here. */
  #isUnrelated(signature) {
    const request = this.content;
    if (this.#opened?.launch !== launchText(request) || signature.name === this.#signature?.name) return false;
    return !coversParameters(request, signature) && !(this.#opened.own && fitsParameters(request, signature));
  }

  /** The kernels to choose among, where there is a choice to make. */
  get #choices() {
    const names = this.#kernels?.map(({ name }) => name) ?? [];
    return names.some((name) => name !== (this.content.kernel ?? names[0])) ? names : undefined;
  }

  #choose(name) {
    this.content.kernel = name;
    this.#take(
      this.#kernels.find((each) => each.name === name),
      true,
    );
    this.changed(`choose ${name}`);
    this.#launch.querySelector("select").focus();
  }

  #drawLaunch() {
    refill(
      this.#launch,
      launchFields(this.content, this.app.schemas, this.#choices, (name) => this.#choose(name)),
    );
  }

  #drawArguments() {
    const rows = withWork(this.work, () => argumentRows(this.content, this.#signature));
    const why = this.#signature
      ? "This kernel has no parameters."
      : "Arguments appear here once the source has a kernel that compiles.";
    const kept = inactiveNames(this.content).filter((name) => !this.content.args.some((each) => each.name === name));
    refill(
      this.#arguments,
      rows.length ? rows : h("p.muted.padded", why),
      kept.length > 0 && h("small.padded.ruled", `Not sent, but kept until the kernel has them: ${kept.join(", ")}`),
    );
  }
}
