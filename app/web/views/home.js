import { button, h } from "../core/dom.js";
import { bytes, plural } from "../core/format.js";

const VIEWS = { kernels: "kernel", ops: "op", graphs: "graph" };
const WAYS_IN = [
  ["kernel", "Check your own kernel", "Type or drop OpenCL C. The arguments follow its signature."],
  ["op", "Try a built-in op", "GEMM, convolutions and more, with post-ops checked as you type."],
  ["graph", "Run a graph", "Your kernels among ops, with the node and tensor at fault named."],
  ["model", "Profile a model", "Upload an ONNX file, and see each fused node's time."],
  ["report", "Read a program's report", "Drop what fencepost run wrote, and run each faulty launch."],
];

function deviceCard(devices) {
  const device = devices.find((each) => each.default);
  if (!device) {
    return h(
      "aside.device",
      h("h2", "Device"),
      h("span.badge.warning", "! none"),
      h("p.muted", "This server has no OpenCL device. It can validate ops and graphs, but runs nothing."),
    );
  }
  const { compute_units: units, global_memory_bytes: memory } = device.traits;
  const others = devices.filter((each) => each.served && each !== device).map(({ name }) => name);
  return h(
    "aside.device",
    h("h2", "Device"),
    h("strong", device.name),
    h("p.muted", `${device.type.toUpperCase()} · ${plural(units, "compute unit")} · ${bytes(memory)}`),
    h("p.muted", `${device.platform}, ${device.version}`),
    others.length > 0 && h("p.muted", `Also: ${others.join(", ")}`),
  );
}

export class HomeView {
  constructor(app) {
    const row = (example) => {
      const view = VIEWS[example.path.split("/")[2]];
      const run = (variant, label, attributes) =>
        button(label, () => app.show(view).runExample(example, variant), attributes);
      return h(
        "li.example",
        { "aria-label": example.name },
        h("div", h("h3", h("code", example.name), h("span.badge", view)), h("p.muted", example.about)),
        h("div.row", run("faulty", "Run faulty", { class: "accented" }), run("fixed", "Run the fix")),
      );
    };
    const pitch = h(
      "div",
      h("h1", "See where a kernel went wrong"),
      h(
        "p",
        "A GPU reports nothing when a kernel reads past a buffer. Fencepost runs OpenCL kernels on a real device, and says what they did wrong with memory: which buffer, which line, which work-item, how many times.",
      ),
    );
    this.element = h(
      "div.view.home",
      h("div.intro", pitch, deviceCard(app.devices)),
      h("section.panel", h("h2", "Faults that real libraries have had"), h("ul", app.examples.map(row))),
      h(
        "div.ways",
        WAYS_IN.map(([view, title, about]) =>
          h("a", { href: `#/${view}` }, h("strong", `${title} →`), h("span.muted", about)),
        ),
      ),
    );
  }
}
