import { Refusal, isUnjudged, newest } from "../core/api.js";
import { button, fill, h } from "../core/dom.js";
import { addHeaders, baseName, mainOf, supplyHeaders, usesHeader } from "../core/includes.js";
import { isObject, listOf, parse, parseOr, spell } from "../core/json.js";
import { sparing } from "../core/tensors.js";
import { Editor } from "../editor/editor.js";
import { placeOfLoc, placeOfSyntaxError, withValueAt } from "../editor/json-places.js";
import { marksOf } from "../editor/marks.js";
import { addHeader, headerActions } from "../forms/headers.js";
import { describeNodes, nodesOf } from "../results/graph-nodes.js";
import { nodesPanel } from "../results/nodes.js";
import { report } from "../results/report.js";
import { Bench } from "./bench.js";
import { planPanel } from "./plan.js";

const MAIN = "graph";
const BLANK = {
  tensors: {
    x: { shape: [1, 1, 6, 6], fill: { kind: "arange" } },
    w: { shape: [1, 1, 2, 2], fill: { kind: "constant", value: 0.5 } },
  },
  nodes: [
    { name: "blur", op: "conv2d", x: "x", weights: "w", outputs: { dst: "h" } },
    { name: "square", op: "pow", x: "h", exponent: 2, outputs: { dst: "y" } },
  ],
  outputs: ["y"],
  checks: "full",
};

const isKernel = (node) => typeof (node?.source ?? node?.source_file) === "string" && isObject(node.headers ?? {});

/** A tab's id is the loc of its text in the graph. Names cannot serve, since two nodes may have one by mistake. */
const tabId = (index, header) => JSON.stringify(["nodes", index, ...(header ? ["headers", header] : ["source"])]);

/** Gives the function that names the tab of a place that the server reports. */
const tabFinder =
  (request) =>
  ({ node, file }) =>
    tabId(
      listOf(request?.nodes).findIndex((each) => each?.name === node),
      file !== "source" && file,
    );

/** Its content is the graph's `text`, and in `sources`, by a node's name, the path that its `source_file` had. */
export class GraphView extends Bench {
  #editor = new Editor((id, text) => {
    this.content.text = id === MAIN ? text : withValueAt(this.content.text, JSON.parse(id), text);
    // Not at once, since the editor is in the middle of an update.
    queueMicrotask(() => this.#drawFiles({ continues: true }));
    this.edited("typing", { typedIn: id });
  });
  #nodes = h("div.contents");
  #outputs = [];
  #asked;
  #checking;

  constructor(app) {
    super(
      app,
      "graph",
      "Graph",
      { text: spell(BLANK) },
      "Run the graph to see each node's findings, and a map of each tensor.",
    );
    this.#editor.element.addEventListener("input", (event) => event.stopPropagation());
    this.#editor.onAdd = (id) => addHeader(this.#nodeAt(id), this.#headersChanged(id));
    const reset = () => this.replace({ text: spell(BLANK) }, {}, "reset the graph");
    const title = "Back to the first graph. Your edits are set aside.";
    fill(this.tools, button("Reset", reset, { class: "quiet", title }));
    fill(this.form, this.#editor.element, this.#nodes);
  }

  get request() {
    return parseOr(this.content.text);
  }

  forget() {
    this.#asked = undefined;
  }

  /**
   * Gives each node the source that it names, and the headers that it includes, from `texts` or else `earlier` ones.
   * What is dropped on a node's tab is that node's. Gives `notes` for the user, and the texts that are `left`.
   */
  takeTexts(texts, earlier, { onEditor, opening }) {
    const nodes = listOf(this.request?.nodes);
    const paths = nodes.map((node) => (isKernel(node) ? this.#pathOf(node) : undefined));
    const isNamed = ({ name }) => paths.some((path) => path && baseName(path) === name);
    const chosen = onEditor && texts.filter(isNamed).length < 2 && this.#editor.current !== MAIN;
    const [used, notes] = [new Set(), []];
    nodes.forEach((node, i) => {
      if (!isKernel(node) || (chosen && JSON.parse(this.#editor.current)[1] !== i)) return;
      const [before, path] = [JSON.stringify(node), paths[i]];
      const isAmbiguous = path && paths.some((other) => other && other !== path && baseName(other) === baseName(path));
      const named = (some) => (path && !isAmbiguous ? some.find(({ name }) => name === baseName(path)) : undefined);
      const main = chosen ? mainOf(texts, node, true) : (named(texts) ?? (node.source ? undefined : named(earlier)));
      if (path) this.content.sources = { ...this.content.sources, [node.name]: path };
      delete node.source_file;
      node.source = main?.text ?? node.source ?? "";
      if (main && !texts.includes(main)) notes.push(`It has ${main.name} as you opened it before.`);
      if (path && !node.source) notes.push(`Drop ${path} too${isAmbiguous ? `, on the tab of ${node.name}` : ""}.`);
      const others = texts.filter((each) => each !== main);
      notes.push(
        ...addHeaders(
          node,
          others.filter(({ name }) => chosen || usesHeader(node, name)),
        ),
      );
      notes.push(...supplyHeaders(node, [...earlier, ...others]));
      for (const each of texts) if (chosen || each === main || usesHeader(node, each.name)) used.add(each);
      if (JSON.stringify(node) !== before) this.#setNode(i, node);
    });
    const names = texts.map(({ name }) => name).join(", ");
    this.changed(`open ${names}`, { opening });
    if (onEditor && !used.size && !this.keepsForLater(texts))
      throw new Error(`${names} was not used: open the tab of the node that it is for, or drop it in the Kernel view.`);
    return { notes: [...new Set(notes)], left: texts.filter((each) => !used.has(each)) };
  }

  /** Whether these are headers, and a node still waits for the source that may include them. */
  keepsForLater(texts) {
    return this.#awaitedSources(this.request).length > 0 && !mainOf(texts, {});
  }

  contentFor(request) {
    return { text: spell(request) };
  }

  placeFile(entry) {
    const { request } = this;
    const name = entry.name.slice(0, -".npy".length);
    const namesake = isObject(request?.tensors?.[name]) && request.tensors[name];
    const before = JSON.stringify(namesake);
    if (!this.adoptFile(entry, request, namesake)) return false;
    if (JSON.stringify(namesake) !== before)
      this.content.text = withValueAt(this.content.text, ["tensors", name], namesake);
    return true;
  }

  draw() {
    this.#drawFiles();
    this.#drawNodes(parseOr(this.content.text));
  }

  /** Only what has changed is judged again, since an answer replaces the marks and times of a run. */
  check() {
    const asked = JSON.stringify([this.content.text, this.work.files]);
    if (asked !== this.#asked) {
      this.#asked = asked;
      this.#checking = this.#takeValidation((async () => this.post("/v1/graphs/validate", this.#request()))());
    }
    return this.#checking;
  }

  call() {
    return { path: "/v1/graphs/run", request: sparing(this.#request(), this.#outputs) };
  }

  present(reply, request, stale) {
    const idOf = tabFinder(request);
    const first = reply.diagnostics.findings.find(({ line }) => line);
    this.#editor.showRun(marksOf(reply.diagnostics, idOf), first && { ...first, id: idOf(first) }, stale);
    this.#drawNodes(request, reply.diagnostics, reply.timing.nodes);
    return report(reply, {
      wayTo: (place) => this.#editor.wayTo({ ...place, id: idOf(place) }),
      produced: describeNodes(request).made,
      expected: nodesOf(request).flatMap(({ name: node, args }) =>
        listOf(args).flatMap(({ name, expect }) => (expect ? { node, buffer: name } : [])),
      ),
      onFetch: () => this.runForValues(),
    });
  }

  showProblems(problems) {
    this.#editor.setMarks(
      problems.map((problem) => ({ ...this.#placeOf(problem), severity: "error", message: problem.message })),
    );
  }

  wayTo(problem) {
    return this.#editor.wayTo(this.#placeOf(problem));
  }

  #placeOf(problem) {
    if (problem.line) return { ...problem, id: problem.node ? tabFinder(parseOr(this.content.text))(problem) : MAIN };
    return problem.loc?.length ? { id: MAIN, ...placeOfLoc(this.content.text, problem.loc) } : {};
  }

  #request() {
    let request;
    try {
      request = parse(this.content.text);
    } catch (error) {
      throw new Refusal([
        { code: "malformed_request", message: error.message, ...placeOfSyntaxError(this.content.text) },
      ]);
    }
    if (!isObject(request))
      throw Refusal.of("malformed_request", "A graph is a JSON object, with tensors, nodes and outputs.");
    const awaited = this.#awaitedSources(request);
    if (awaited.length) throw new Refusal(awaited);
    return request;
  }

  #pathOf(node) {
    return typeof node.source_file === "string" ? node.source_file : this.content.sources?.[node.name];
  }

  /** A problem for each node whose `source_file` has not been opened. */
  #awaitedSources(request) {
    return listOf(request?.nodes).flatMap((node, i) => {
      const path = isKernel(node) && !node.source && this.#pathOf(node);
      const message = `${path}, the source of ${node?.name}, has not been opened. Drop it on the page.`;
      return path ? { code: "invalid_request", message, loc: ["nodes", i] } : [];
    });
  }

  #nodeAt(id) {
    return this.request.nodes[JSON.parse(id)[1]];
  }

  #setNode(index, node) {
    this.content.text = withValueAt(this.content.text, ["nodes", index], node);
  }

  #headersChanged(id) {
    const [, index] = JSON.parse(id);
    return (label, shown, node) => {
      this.#setNode(index, node);
      this.changed(label);
      this.#editor.open(tabId(index, shown));
    };
  }

  /** Each kernel also has a tab, where it is C and not a JSON string. */
  #drawFiles(options) {
    const nodes = listOf(parseOr(this.content.text)?.nodes);
    const tabs = nodes.flatMap((node, i) => {
      if (typeof node?.name !== "string") return [];
      const which = nodes.some((other) => other !== node && other?.name === node.name) ? ` (nodes[${i}])` : "";
      const headers = Object.entries(isObject(node.headers) ? node.headers : {}).filter(([file]) => file);
      const header = ([file, text]) => {
        const actions = headerActions(() => this.#nodeAt(tabId(i)), file, this.#headersChanged(tabId(i)));
        return { id: tabId(i, file), label: `${node.name}: ${file}${which}`, text, ...actions };
      };
      return [{ id: tabId(i), label: `${node.name}.cl${which}`, text: node.source }, ...headers.map(header)].filter(
        ({ text }) => typeof text === "string",
      );
    });
    this.#editor.setFiles([{ id: MAIN, label: "graph.json", text: this.content.text, json: true }, ...tabs], options);
  }

  #drawNodes(request, diagnostics, times) {
    const nodes = describeNodes(request).nodes.map((each) => (times ? { ...each, kernel_ms: times[each.node] } : each));
    fill(this.#nodes, nodes.length > 0 && nodesPanel("Nodes", nodes, diagnostics));
  }

  #takeValidation = newest((validation, refused) => {
    const problems = validation?.errors ?? refused;
    if (isUnjudged(problems)) this.#asked = undefined;
    this.#outputs = Object.values({ ...validation?.outputs, ...validation?.gradients });
    this.#drawNodes(parseOr(this.content.text));
    this.showProblems(problems);
    fill(
      this.live,
      planPanel(validation, problems, (problem) => this.wayTo(problem)),
    );
  });
}
