import { Refusal, newest } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { isObject, listOf, parse, parseOr, spell } from "../core/json.js";
import { fileTensors, useFile } from "../core/tensor-files.js";
import { sparing } from "../core/tensors.js";
import { Editor } from "../editor/editor.js";
import { placeOfLoc, placeOfSyntaxError } from "../editor/json-places.js";
import { marksOf } from "../editor/marks.js";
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

const idOf = ({ node, file }) => JSON.stringify([node, file ?? "source"]);
const nodesOf = (request) => listOf(request?.nodes).filter(isObject);

/** The tensors that a node reads, and those that it makes. */
function flowOf({ name, op, outputs, args, ...fields }, known) {
  const passed = (wanted) =>
    listOf(args)
      .filter((each) => each?.tensor && (each.role === "input") === wanted)
      .map(({ tensor }) => tensor);
  const named = [...Object.values(fields), ...listOf(fields.post_ops).map((step) => step?.arg)].filter((value) =>
    known.has(value),
  );
  return [
    [...named, ...passed(true)],
    [...Object.values(outputs ?? {}), ...passed(false)],
  ];
}

function describeNodes(request) {
  const made = nodesOf(request).flatMap((node) => flowOf(node, new Set())[1]);
  const known = new Set([...Object.keys(request?.tensors ?? {}), ...made]);
  const flow = (node) =>
    flowOf(node, known)
      .map((names) => names.join(", "))
      .join(" → ");
  return {
    made,
    nodes: nodesOf(request).map((node) => ({ node: String(node.name), ops: [String(node.op)], flow: flow(node) })),
  };
}

export class GraphView extends Bench {
  #editor = new Editor((id, text) => {
    if (id === MAIN) this.content.text = text;
    else this.#editKernel(JSON.parse(id), text);
    // Not at once, since the editor is in the middle of an update.
    queueMicrotask(() => this.#drawFiles());
    this.edited();
  });
  #nodes = h("div.contents");
  #outputs = [];

  constructor(app) {
    super(
      app,
      "graph",
      "Graph",
      { text: spell(BLANK) },
      "Run the graph to see each node's findings, and a map of each tensor.",
    );
    this.#editor.element.addEventListener("input", (event) => event.stopPropagation());
    fill(this.form, this.#editor.element, this.#nodes);
  }

  contentFor(request) {
    return { text: spell(request) };
  }

  placeFile(entry, opening) {
    const request = parseOr(this.content.text);
    const namesake = request?.tensors?.[entry.name.slice(0, -".npy".length)];
    if (isObject(namesake) && ![...fileTensors(request)].some(({ file }) => file === entry.name)) {
      useFile(this.work, namesake, entry);
      this.content.text = spell(request);
    }
    return this.adoptFile(entry, request, undefined, opening);
  }

  draw() {
    this.#drawFiles();
    this.#drawNodes(parseOr(this.content.text));
  }

  check() {
    return this.#takeValidation((async () => this.post("/v1/graphs/validate", this.#request()))());
  }

  call() {
    return { path: "/v1/graphs/run", request: sparing(this.#request(), this.#outputs) };
  }

  present(reply, request) {
    this.#editor.setMarks(marksOf(reply.diagnostics, idOf));
    const first = reply.diagnostics.findings.find(({ line }) => line);
    if (first) this.#editor.reveal({ ...first, id: idOf(first) });
    this.#drawNodes(request, reply.diagnostics, reply.timing.nodes);
    return report(reply, {
      wayTo: (place) => this.#editor.wayTo({ ...place, id: idOf(place) }),
      produced: describeNodes(request).made,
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
    if (problem.line) return { ...problem, id: problem.node ? idOf(problem) : MAIN };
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
    return request;
  }

  #editKernel([name, file], text) {
    const request = parse(this.content.text);
    const node = nodesOf(request).find((each) => each.name === name);
    if (file === "source") node.source = text;
    else node.headers[file] = text;
    this.content.text = spell(request);
  }

  /** Each kernel also has a tab, where it is C and not a JSON string. */
  #drawFiles() {
    const tabs = nodesOf(parseOr(this.content.text)).flatMap(({ name, source, headers }) =>
      Object.entries({ source, ...(isObject(headers) && headers) })
        .filter(([, text]) => typeof text === "string" && typeof name === "string")
        .map(([file, text]) => ({
          id: idOf({ node: name, file }),
          label: file === "source" ? `${name}.cl` : `${name}: ${file}`,
          text,
        })),
    );
    this.#editor.setFiles([{ id: MAIN, label: "graph.json", text: this.content.text, json: true }, ...tabs]);
  }

  #drawNodes(request, diagnostics, times) {
    const nodes = describeNodes(request).nodes.map((each) => (times ? { ...each, kernel_ms: times[each.node] } : each));
    fill(this.#nodes, nodes.length > 0 && nodesPanel("Nodes", nodes, diagnostics));
  }

  #takeValidation = newest((validation, refused) => {
    const problems = validation?.errors ?? refused;
    this.#outputs = Object.values({ ...validation?.outputs, ...validation?.gradients });
    this.#drawNodes(parseOr(this.content.text));
    this.showProblems(problems);
    fill(
      this.live,
      planPanel(validation, problems, (problem) => this.wayTo(problem)),
    );
  });
}
