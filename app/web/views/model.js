import { get, newest, problemsOf, send } from "../core/api.js";
import { ask, button, fill, h, notify, panel, state } from "../core/dom.js";
import { select, textField } from "../forms/fields.js";
import { dtypeOf, firstInput, generate, inputRow, portText } from "../forms/model-inputs.js";
import { uploader } from "../forms/upload.js";
import { nodesPanel, statisticsPanel, verificationPanel } from "../results/nodes.js";
import { report } from "../results/report.js";
import { Bench } from "./bench.js";

const SETTINGS = ["checks", "repeat", "device", "timeout_s", "seed", "statistics", "verify"];

const pathOf = (name, version) => `/v1/models/${encodeURIComponent(name)}${version ? `?version=${version}` : ""}`;

export class ModelView extends Bench {
  #body = h("div.contents");
  #uploader;
  #model;

  constructor(app) {
    super(
      app,
      "model",
      "Model",
      { inputs: {}, parameters: {} },
      "Run a model on generated inputs to see the time and findings of each node.",
    );
    this.#uploader = uploader(app.limits, (name, version) => this.#choose(name, version));
    fill(this.form, this.#body, this.#uploader.element);
  }

  upload(files) {
    return this.#uploader.send(files);
  }

  draw() {
    this.#enable(false);
    fill(this.#body, state("waiting", "Loading the models…"));
    return this.#takeModels(this.#fetch());
  }

  /** The protocol has nothing that validates without a run. */
  check() {}

  call() {
    const { name, version, inputs, outputs } = this.#model;
    const inner = (this.content.inner?.[`of ${name}`] ?? "").split(",").flatMap((each) => each.trim() || []);
    const wanted = new Set([...outputs.map((port) => port.name), ...inner]);
    const request = {
      id: `${name}/${version}`,
      parameters: { ...this.content.parameters, profile: true, on_fault: "report" },
      inputs: inputs.map((port, i) => generate(port, this.#inputOf(port), i)),
      ...(inner.length && { outputs: [...wanted].map((each) => ({ name: each })) }),
    };
    return { path: `/v2/models/${name}/versions/${version}/infer`, request };
  }

  present({ parameters, outputs }) {
    this.showProblems([]);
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
    const i = this.#model.inputs.findIndex(({ name }) => problem.message.includes(`input '${name}' has shape`));
    return i < 0 ? problem : { ...problem, loc: ["inputs", i, "shape"] };
  }

  #inputOf(port) {
    return (this.content.inputs[JSON.stringify([this.#model.name, port])] ??= firstInput(port));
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
    this.#drawTools(reply?.models, model);
    this.#enable(model?.state === "READY");
    if (!reply) fill(this.#body, state("failed", "The models cannot be listed", problems[0].message, h("br"), again));
    else if (!model) fill(this.#body, state("empty", "This server has no models yet", "Add an ONNX file below."));
    else if (model.state === "LOADING") fill(this.#body, state("waiting", `${model.name} is still loading`, again));
    else if (model.state !== "READY") fill(this.#body, state("failed", `${model.name} is unavailable`, model.reason));
    else this.#drawModel(model);
  });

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

  #drawModel(model) {
    const { schemas } = this.app;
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
        h(
          "div.groups",
          { "data-loc": '["inputs"]' },
          model.inputs.map((port, i) => inputRow(port, this.#inputOf(port), i)),
        ),
        h("div.fields.padded.ruled", schemas.fields(schema, this.content.parameters, ["parameters"], SETTINGS)),
        h("div.row.padded.ruled.plan", h("small", "Outputs"), outputs),
        h("div.fields.padded.ruled", inner),
      ),
      model.nodes
        ? nodesPanel("Nodes after fusion", model.nodes)
        : panel("Nodes after fusion", h("p.muted.padded", "They depend on the inputs, so a run lists them.")),
    ]);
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
