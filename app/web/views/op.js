import { newest } from "../core/api.js";
import { button, fill, h, panel } from "../core/dom.js";
import { cloneWithInactive } from "../core/inactive.js";
import { clone, isObject } from "../core/json.js";
import { sparing } from "../core/tensors.js";
import { more, select, strayFields } from "../forms/fields.js";
import { fieldProblems } from "../forms/problems.js";
import { broadcastTable } from "../results/broadcast.js";
import { report } from "../results/report.js";
import { Bench } from "./bench.js";
import { planPanel } from "./plan.js";

export class OpView extends Bench {
  #outputs = {};

  constructor(app) {
    super(app, "op", "Op", { op: app.ops[0].name, requests: {} }, "Run the op to see its results and its time.");
  }

  get #op() {
    return this.app.ops.find(({ name }) => name === this.content.op) ?? this.app.ops[0];
  }

  get request() {
    return (this.content.requests[this.#op.name] ??= clone(this.#op.example));
  }

  contentFor({ op: _, ...request }, path) {
    const { name } = this.app.ops.find((op) => op.path === path);
    return { op: name, requests: { [name]: request } };
  }

  placeFile(entry) {
    const namesake = this.request[entry.name.slice(0, -".npy".length)];
    return this.adoptFile(entry, this.request, isObject(namesake) && namesake);
  }

  draw() {
    const { schemas, ops } = this.app;
    const [op, request] = [this.#op, this.request];
    const schema = schemas.requestOf(op.path);
    const keys = Object.keys(schema.properties);
    const everyRun = schemas.requestOf("/v1/graphs/run").properties;
    const [options, own] = [true, false].map((wanted) => keys.filter((key) => key in everyRun === wanted));
    const change = (edit) => {
      edit();
      this.clearResults();
      this.save();
      this.start();
      this.tools.querySelector("select").focus();
    };
    const chooser = select(
      ops.map(({ name }) => name),
      op.name,
      (name) => change(() => this.#choose(name)),
    );
    chooser.setAttribute("aria-label", "Op");
    fill(
      this.tools,
      chooser,
      button("Reset", () => this.#reset(), {
        class: "quiet",
        title: "Back to the op's own example. Your edits are set aside.",
      }),
    );

    // Tensors and lists have rows of their own, and the plain fields share one.
    const fields = schemas.fields(schema, request, [], own).filter(Boolean);
    const isPlain = (element) => element.matches(".field");
    const [rows, lists] = [".contents", ".list"].map((kind) => fields.filter((element) => element.matches(kind)));
    const settings = h(
      "div.fields.padded",
      fields.filter(isPlain),
      strayFields(request, keys, []),
      more(
        "Run options",
        options.some((key) => key in request),
        schemas.fields(schema, request, [], options),
      ),
    );
    const about = h(
      "p.muted.padded",
      op.about.split("`").map((part, i) => (i % 2 ? h("code", part) : part)),
    );
    fill(
      this.form,
      panel("Inputs", about, h("div.groups", rows)),
      lists.length > 0 && panel("Steps", lists),
      panel("Settings", settings),
    );
  }

  check() {
    return this.#takeValidation(this.post(`${this.#op.path}/validate`, this.request));
  }

  call() {
    return {
      path: this.#op.path,
      request: { op: this.#op.name, ...sparing(this.request, Object.values(this.#outputs)) },
    };
  }

  present(reply) {
    return report(reply, { wayTo: () => undefined, onFetch: () => this.runForValues() });
  }

  #choose(name) {
    this.content.op = name;
    delete this.work.example;
  }

  #reset() {
    const content = cloneWithInactive(this.content);
    delete content.requests[this.#op.name];
    this.replace(content, { files: { ...this.work.files } }, `reset ${this.#op.name}`);
    this.tools.querySelector("select").focus();
  }

  #takeValidation = newest((validation, refused) => {
    const own = fieldProblems(this.form);
    const problems = own.length ? own : (validation?.errors ?? refused);
    this.#outputs = validation?.outputs ?? {};
    const drawing = this.#outputs.dst && broadcastTable(this.#outputs.dst.shape, this.request.post_ops);
    this.showProblems(problems);
    fill(
      this.live,
      planPanel(validation, problems, (place) => this.wayTo(place), drawing),
    );
  });
}
