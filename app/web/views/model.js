import { get, newest, problemsOf, send } from "../core/api.js";
import { ask, button, debounced, fill, h, notify, panel, state } from "../core/dom.js";
import { plainName } from "../core/tensor-files.js";
import { select, textField } from "../forms/fields.js";
import { SETTINGS, contentWith, inferenceOf, innerOf, inputOf, inputShapes } from "../forms/inference.js";
import { dtypeOf, hasFixedShape, inputRow, portText, useInputFile } from "../forms/model-inputs.js";
import { uploader } from "../forms/upload.js";
import { nodesPanel, statisticsPanel, verificationPanel } from "../results/nodes.js";
import { report } from "../results/report.js";
import { Bench } from "./bench.js";

// Any of these may change what is fused.
const REPLANNING = ["device", "precision", "statistics"];
const LOADING_MS = 1000;

const pathOf = (name, version) => `/v1/models/${encodeURIComponent(name)}${version ? `?version=${version}` : ""}`;

export class ModelView extends Bench {
  #body = h("div.contents");
  #nodes = h("div.contents");
  #rows = [];
  #uploader;
  #model;
  // The list of models as it was last drawn, and that drawing while it is under way.
  #listed;
  #drawing;

  constructor(app) {
    super(
      app,
      "model",
      "Model",
      { inputs: {}, parameters: {} },
      "Run a model to see its outputs, and the time and findings of each node.",
    );
    this.#uploader = uploader(app.limits, (name, version) => this.#choose(name, version));
    fill(this.form, this.#body, this.#nodes, this.#uploader.element);
    this.element.addEventListener("pointerenter", () => this.refresh());
  }

  /** The panel tells of progress and of a refusal, so it must be in sight. */
  async upload(files) {
    const reveal = () => this.#uploader.element.scrollIntoView({ block: "nearest" });
    const watcher = new ResizeObserver(reveal);
    watcher.observe(this.form);
    await this.#uploader.send(files);
    watcher.disconnect();
    if (this.#uploader.element.querySelector(".problem")) reveal();
    else scrollTo(0, 0);
  }

  /** Its `id` may name the model and version, as an export's does. Otherwise it is for the model on the page. */
  async openInference(origin, request) {
    const refuse = (why) => new Error(`${origin} is an inference request, but ${why}.`);
    await this.#drawing;
    const [named, number] = String(request.id).split("/");
    const listed = (await get("/v1/models")).find(({ name }) => name === named);
    const version = listed?.versions.find((each) => String(each) === number);
    const model = listed ? await get(pathOf(named, version)) : this.#model;
    if (!model?.inputs) throw refuse("no model that is ready is chosen");
    this.replace(contentWith(this.content, model, request, refuse), { origin, files: { ...this.work.files } });
    await this.#drawing;
  }

  /** A file goes to the input of its name, or to the only one. */
  placeFile(entry) {
    const ports = this.#model?.inputs ?? [];
    const isFor = (port) =>
      entry.name === this.#inputOf(port).file || entry.name === plainName(`${port.name.replaceAll("/", "_")}.npy`);
    const port = ports.find(isFor) ?? (ports.length === 1 && ports[0]);
    if (port) useInputFile(this.work, this.#inputOf(port), entry);
    return Boolean(port);
  }

  changed(label, options) {
    this.#drawModel();
    this.edited(label, options);
  }

  edited(label, options) {
    super.edited(label, options);
    for (const row of this.#rows) row.showShape();
    this.#drawNodes();
  }

  draw() {
    this.#enable(false);
    this.#rows = [];
    fill(this.#body, state("waiting", "Loading the models…"));
    fill(this.#nodes);
    const drawing = this.#takeModels(this.#fetch()).finally(() => this.#drawing === drawing && (this.#drawing = null));
    return (this.#drawing = drawing);
  }

  /** Others may have added, loaded or deleted models. The version on the page stays chosen while it exists. */
  async refresh() {
    if (this.#drawing || !this.element.isConnected) return;
    const before = this.#listed;
    const models = await get("/v1/models").catch(() => before);
    if (this.#drawing || before !== this.#listed) return;
    const own = (list) => JSON.stringify(list?.find(({ name }) => name === this.#model?.name) ?? list);
    if (own(models) !== own(before)) {
      const { name, version } = this.#model ?? {};
      if (name) Object.assign(this.content, { name, version });
      this.save();
      await this.draw();
      if (name !== this.#model?.name || version !== this.#model?.version) this.clearResults();
    } else if (JSON.stringify(models) !== JSON.stringify(before)) this.#drawTools((this.#listed = models), this.#model);
    else this.#watchLoading();
  }

  /** The protocol has nothing that validates without a run. */
  check() {}

  async call() {
    const { name, version } = this.#model;
    return { path: `/v2/models/${name}/versions/${version}/infer`, request: await inferenceOf(this.work, this.#model) };
  }

  present({ parameters, outputs }) {
    this.showProblems([]);
    // The result lists the nodes that ran.
    fill(this.#nodes);
    const diagnostics = { buffers: [], ...JSON.parse(parameters.diagnostics) };
    const tensors = outputs.map(({ name, datatype, shape, data }) => [name, { dtype: dtypeOf(datatype), shape, data }]);
    const reply = {
      diagnostics,
      outputs: Object.fromEntries(tensors),
      timing: parameters,
      device: { name: parameters.device },
    };
    const extra = [
      parameters.verify && verificationPanel(JSON.parse(parameters.verify)),
      parameters.statistics && statisticsPanel(JSON.parse(parameters.statistics)),
      nodesPanel("Each node", JSON.parse(parameters.profile), diagnostics),
    ];
    return report(reply, { wayTo: () => undefined, extra, mapped: false });
  }

  showProblems(problems) {
    super.showProblems(problems.map((problem) => this.#located(problem)));
  }

  wayTo(problem) {
    return super.wayTo(this.#located(problem));
  }

  /** The server names the input in its message, and its `loc` leads only to the list. */
  #located(problem) {
    const i = (this.#model?.inputs ?? []).findIndex(({ name }) =>
      problem.message.includes(`input '${name}' has shape`),
    );
    return i < 0 ? problem : { ...problem, loc: ["inputs", i, "shape"] };
  }

  #inputOf(port) {
    return inputOf(this.content, this.#model, port);
  }

  #enable(on) {
    this.runButton.disabled = this.exportButton.disabled = !on;
  }

  #choose(name, version) {
    Object.assign(this.content, { name, version });
    this.save();
    this.#uploader.clear();
    this.clearResults();
    return this.draw();
  }

  async #fetch() {
    const models = await get("/v1/models");
    const chosen = models.find(({ name }) => name === this.content.name) ?? models[0];
    const version = chosen?.versions.find((each) => each === this.content.version);
    return { models, model: chosen && (await get(pathOf(chosen.name, version))) };
  }

  #takeModels = newest((reply, problems) => {
    const model = (this.#model = reply?.model);
    if (model) this.#noticeLoss(model);
    const again = button("Try again", () => this.draw());
    const load = button("Load it", () => this.#load(model));
    this.#drawTools((this.#listed = reply?.models), model);
    this.#watchLoading();
    this.#enable(model?.state === "READY");
    if (!reply) fill(this.#body, state("failed", "The models cannot be listed", problems[0].message, h("br"), again));
    else if (!model) fill(this.#body, state("empty", "This server has no models yet", "Add an ONNX file below."));
    else if (model.state === "LOADING") fill(this.#body, state("waiting", `${model.name} is still loading`));
    else if (model.state === "READY") this.#drawModel();
    else fill(this.#body, state("failed", `${model.name} is unavailable`, model.reason, h("br"), load));
  });

  #watchLoading() {
    if (this.#model?.state === "LOADING") this.#refreshSoon();
  }

  #refreshSoon = debounced(() => this.refresh(), LOADING_MS);

  async #load({ name }) {
    fill(this.#body, state("waiting", `Loading ${name}…`));
    try {
      await send("POST", `/v2/repository/models/${encodeURIComponent(name)}/load`, "{}");
    } catch (error) {
      notify(`${name} was not loaded: ${problemsOf(error)[0].message}`);
    }
    await this.draw();
  }

  /** What was chosen may have been deleted elsewhere, and another must not pass for it. */
  #noticeLoss(shown) {
    const { name, version } = this.content;
    if (!name || (name === shown.name && (version ?? shown.version) === shown.version)) return;
    const lost = name === shown.name ? `version ${version} of ${name}` : name;
    notify(`This server no longer has ${lost}. This is version ${shown.version} of ${shown.name}.`);
    Object.assign(this.content, { name: shown.name, version: undefined });
    this.save();
  }

  #drawTools(models, model) {
    if (!model) return fill(this.tools);
    const focused = this.tools.contains(document.activeElement) && document.activeElement.ariaLabel;
    const names = select(
      models.map(({ name }) => name),
      model.name,
      (name) => this.#choose(name),
    );
    const versions = select(
      model.versions.map((each) => [each, `version ${each}`]),
      model.version,
      (each) => this.#choose(model.name, each),
    );
    [names.ariaLabel, versions.ariaLabel] = ["Model", "Version"];
    fill(
      this.tools,
      names,
      versions,
      button("Delete…", () => this.#confirmDeletion(model), { class: "quiet" }),
    );
    [names, versions].find(({ ariaLabel }) => ariaLabel === focused)?.focus();
  }

  #drawModel() {
    const [{ schemas }, model] = [this.app, this.#model];
    this.#rows = model.inputs.map((port, i) =>
      inputRow(port, this.#inputOf(port), i, this.work, () => inputShapes(this.work, model)[i]),
    );
    const schema = schemas.resolve(schemas.requestOf("/v2/models/{name}/infer").properties.parameters);
    const outputs = model.outputs.map((port) => h("code", portText(port)));
    const inner = textField((this.content.inner ??= {}), `of ${model.name}`, ["inner"], {
      label: "inner tensors",
      codec: "text",
      about: "More outputs, by name, with commas between them. Statistics list the names.",
    });
    fill(this.#body, [
      model.reason && h("p.panel.padded", h("span.badge.warning", "! note"), " ", model.reason),
      panel(
        "Inputs",
        h("div.groups", { "data-loc": '["inputs"]' }, this.#rows),
        h("div.fields.padded.ruled", schemas.fields(schema, this.content.parameters, ["parameters"], SETTINGS)),
        h("div.row.padded.ruled.plan", h("small", "Outputs"), outputs),
        h("div.fields.padded.ruled", inner),
      ),
    ]);
    this.#drawNodes();
  }

  /** The server plans these with 1 for each dynamic axis and with no settings, so they may not be what would run. */
  #drawNodes() {
    if (this.#model?.state !== "READY") return;
    const [{ nodes, inputs }, title] = [this.#model, "Nodes after fusion"];
    const isReplanned =
      innerOf(this.content, this.#model).length || REPLANNING.some((key) => this.content.parameters[key]);
    const why = h("p.muted.padded", "They depend on the inputs and settings, so a run lists them.");
    fill(
      this.#nodes,
      nodes && inputs.every(hasFixedShape) && !isReplanned ? nodesPanel(title, nodes) : panel(title, why),
    );
  }

  async #confirmDeletion({ name, version, versions }) {
    const question = h("p", `Version ${version} of ${name} will be removed from the server's disk, for everyone.`);
    if (!(await ask("Delete this version?", question, ["Delete"]))) return;
    this.#uploader.clear();
    try {
      await send("DELETE", pathOf(name, version));
    } catch (error) {
      return notify(`Version ${version} of ${name} was not deleted: ${problemsOf(error)[0].message}`);
    }
    notify(`Deleted version ${version} of ${name}.`);
    this.#choose(versions.length > 1 ? name : undefined);
  }
}
