import { newest, post } from "../core/api.js";
import { fill, h, panel } from "../core/dom.js";
import { clone } from "../core/json.js";
import { withWork } from "../core/tensor-files.js";
import { sparing } from "../core/tensors.js";
import { Editor } from "../editor/editor.js";
import { marksOf } from "../editor/marks.js";
import { argumentRows } from "../forms/arguments.js";
import { choiceField, more, strayFields, textField } from "../forms/fields.js";
import { ArgumentMatcher, guessRange } from "../forms/guesses.js";
import { problemList } from "../results/findings.js";
import { report } from "../results/report.js";
import { Bench } from "./bench.js";

const PATH = "/v1/kernels/run";
const OWN_FIELDS = [
  "source",
  "headers",
  "kernel",
  "options",
  "global_size",
  "local_size",
  "global_offset",
  "args",
  "checks",
];
const BLANK = {
  source: `// Each element takes the value of the next. What does the last one read?
kernel void shift(global const float *x, global float *y) {
    int i = get_global_id(0);
    y[i] = x[i + 1];
}
`,
  global_size: [16],
  args: [
    { name: "x", role: "input", shape: [16], fill: { kind: "arange" } },
    { name: "y", role: "output", shape: [16] },
  ],
};

const idOf = ({ file }) => file ?? "source";

export class KernelView extends Bench {
  #editor = new Editor((id, text) => {
    if (id === "source") this.content.source = text;
    else this.content.headers[id] = text;
    this.edited();
  });
  #launch = h("div.fields.padded");
  #arguments = h("div.groups", { "data-loc": '["args"]' });
  #matcher;
  #kernels;
  #asked;
  #checking;
  #failed = false;
  #guessRange = false;

  constructor(app) {
    super(
      app,
      "kernel",
      "Kernel",
      clone(BLANK),
      "Run the kernel to see its findings, a map of each buffer, and its outputs.",
    );
    // The editor reports its own edits, and typing in its search box is none.
    this.#editor.element.addEventListener("input", (event) => event.stopPropagation());
    fill(this.form, this.#editor.element, panel("Launch", this.#launch), panel("Arguments", this.#arguments));
    this.forget();
  }

  forget() {
    this.#matcher = new ArgumentMatcher();
    this.#kernels = this.#asked = undefined;
    this.#editor.setMarks([]);
  }

  contentFor(request) {
    return { ...request, source: request.source ?? this.content.source, args: request.args ?? [] };
  }

  /** `withRequest` says that the arguments on the page came with these files. */
  async openTexts(texts, withRequest) {
    const main = texts.find((each) => each.main);
    const content = clone(this.content);
    if (main) content.source = main.text;
    const included =
      [content.source, ...texts.map(({ text }) => text)].join("\n").match(/(?<=#\s*include\s*["<])[^">\n]+/g) ?? [];
    for (const { name, text } of texts.filter((each) => !each.main)) {
      content.headers = { ...content.headers, [included.find((path) => path.endsWith(`/${name}`)) ?? name]: text };
    }
    const overwrites = Object.entries(this.content.headers ?? {}).some(([id, text]) => content.headers[id] !== text);
    if ((main || overwrites) && !withRequest) {
      this.#guessRange = Boolean(main);
      this.replace(content, { origin: (main ?? texts[0]).name, files: { ...this.work.files } });
    } else {
      this.work.content = content;
      this.draw();
      this.edited(withRequest);
    }
    await this.checkSoon.now();
  }

  placeFile(entry, opening) {
    const namesake = this.content.args.find(({ name, role }) => role && `${name}.npy` === entry.name);
    return this.adoptFile(entry, this.content, namesake, opening);
  }

  draw() {
    const { source, headers } = this.content;
    const remove = (name) => () => {
      delete headers[name];
      this.draw();
      this.edited();
    };
    const tabs = Object.entries(headers ?? {}).map(([id, text]) => ({ id, label: id, text, onRemove: remove(id) }));
    this.#editor.setFiles([{ id: "source", label: "source", text: source }, ...tabs]);
    this.#drawLaunch();
    this.#drawArguments();
  }

  check() {
    const { source, headers, options, device, kernel } = this.content;
    const asked = JSON.stringify([source, headers, options, device, kernel]);
    if (asked !== this.#asked || this.#failed) {
      this.#asked = asked;
      this.#checking = this.#takeSignatures(post("/v1/kernels/signature", { source, headers, options, device }));
    }
    return this.#checking;
  }

  call() {
    return {
      path: PATH,
      request: sparing(
        this.content,
        this.content.args.filter(({ role }) => role && role !== "input"),
      ),
    };
  }

  present(reply, request) {
    this.showProblems([]);
    this.#editor.setMarks(marksOf(reply.diagnostics, idOf));
    const first = reply.diagnostics.findings.find(({ line }) => line);
    if (first) this.#editor.reveal({ ...first, id: idOf(first) });
    const produced = request.args.filter(({ role }) => role === "output" || role === "scratch").map(({ name }) => name);
    return report(reply, { wayTo: (place) => this.wayTo(place), produced });
  }

  showProblems(problems) {
    super.showProblems(problems);
    this.#editor.setMarks(problems.map((problem) => ({ ...problem, id: idOf(problem), severity: "error" })));
  }

  wayTo(place) {
    return this.#editor.wayTo({ ...place, id: idOf(place) }) ?? super.wayTo(place);
  }

  get #signature() {
    return this.#kernels?.find(({ name }) => name === this.content.kernel) ?? this.#kernels?.[0];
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
    const snapshot = () => [
      JSON.stringify([
        this.#kernels?.length > 1 && this.#kernels.map(({ name }) => name),
        request.kernel,
        request.global_size,
        request.local_size,
      ]),
      JSON.stringify([this.#signature?.parameters, request.args.map(({ name }) => name)]),
    ];
    const before = snapshot();
    this.#kernels = kernels;
    const signature = this.#signature;
    if (signature) {
      if (kernels.length > 1 || request.kernel) request.kernel = signature.name;
      const related = signature.parameters.every(({ name }) => request.args.some((argument) => argument.name === name));
      if ((this.#guessRange && !related) || (!request.args.length && !request.global_size)) {
        Object.assign(request, { global_size: guessRange(signature), args: [] });
        delete request.local_size;
        delete request.global_offset;
      }
      this.#matcher.match(request, signature);
      this.#guessRange = false;
      this.save();
    }
    const after = snapshot();
    if (before[0] !== after[0]) this.#drawLaunch();
    if (before[1] !== after[1] || !request.args.length) this.#drawArguments();
  }

  #drawLaunch() {
    const request = this.content;
    const schema = this.app.schemas.requestOf(PATH);
    const options = Object.keys(schema.properties).filter((key) => !OWN_FIELDS.includes(key));
    const size = (key, placeholder) => textField(request, key, [], { codec: "list", placeholder });
    fill(this.#launch, [
      this.#kernels?.length > 1 &&
        choiceField(
          request,
          "kernel",
          [],
          this.#kernels.map(({ name }) => name),
          { size: "fitted" },
        ),
      size("global_size"),
      size("local_size", "any"),
      size("global_offset", "0"),
      this.app.schemas.fields(schema, request, [], ["checks"]),
      textField(request, "options", [], { codec: "words", placeholder: "-DTILE=16", size: "wide" }),
      strayFields(request, Object.keys(schema.properties), []),
      more(
        "Run options",
        options.some((key) => key in request),
        this.app.schemas.fields(schema, request, [], options),
      ),
    ]);
  }

  #drawArguments() {
    const rows = withWork(this.work, () => argumentRows(this.content, this.#signature));
    const why = this.#signature
      ? "This kernel has no parameters."
      : "Arguments appear here once the source has a kernel that compiles.";
    fill(this.#arguments, rows.length ? rows : h("p.muted.padded", why));
  }
}
