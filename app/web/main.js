import { get, problemsOf } from "./core/api.js";
import { button, fill, h, state } from "./core/dom.js";
import { allSteps } from "./core/history.js";
import { restoreFiles, showWork } from "./core/tensor-files.js";
import { allWorks } from "./core/works.js";
import { SchemaForm } from "./forms/schema.js";
import { installDrop } from "./shell/drop.js";
import { installKey } from "./shell/key.js";
import { openFiles } from "./shell/opening.js";
import { installTheme } from "./shell/theme.js";
import { GraphView } from "./views/graph.js";
import { HomeView } from "./views/home.js";
import { KernelView } from "./views/kernel.js";
import { ModelView } from "./views/model.js";
import { OpView } from "./views/op.js";
import { ReportView } from "./views/report.js";

const VIEWS = new Map(
  Object.entries({
    "": HomeView,
    kernel: KernelView,
    op: OpView,
    graph: GraphView,
    model: ModelView,
    report: ReportView,
  }),
);
const main = document.querySelector("main");

const routed = () => (VIEWS.has(location.hash.slice(2)) ? location.hash.slice(2) : "");

class App {
  #views = new Map();

  constructor([examples, ops, devices, limits, openapi]) {
    Object.assign(this, { examples, ops, devices, limits, schemas: new SchemaForm(openapi) });
  }

  view(name) {
    if (!this.#views.has(name)) {
      this.#views.set(name, new (VIEWS.get(name))(this));
      this.#views.get(name).start?.();
    }
    return this.#views.get(name);
  }

  show(name) {
    if (name !== routed()) history.pushState(null, "", `#/${name}`);
    if (this.current === this.view(name)) return this.current;
    this.current = this.view(name);
    showWork(this.current.work);
    fill(main, this.current.element);
    this.current.refresh?.();
    scrollTo(0, 0);
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
      if (link.ariaCurrent) document.title = `${link.textContent} · Fencepost`;
    }
    return this.current;
  }
}

let app;

async function connect() {
  app = undefined;
  fill(main, state("waiting", "Asking the server what it offers…"));
  try {
    app = new App(
      await Promise.all(["/v1/examples", "/v1/ops", "/v1/devices", "/v1/limits", "/openapi.json"].map(get)),
    );
  } catch (error) {
    const [{ code, message }] = problemsOf(error);
    const enter = button("Enter a key", () => document.getElementById("key").click(), { class: "primary" });
    if (code === "unauthorized")
      fill(main, state("empty", "This server needs an API key", "Whoever runs it can give you one.", h("br"), enter));
    else fill(main, state("failed", "The workbench cannot start", message, h("br"), button("Try again", connect)));
    return;
  }
  showKeyAccepted();
  app.show(routed());
}

installTheme();
const showKeyAccepted = installKey(connect);
installDrop((files, target) => app && openFiles(app, files, target));
addEventListener("hashchange", () => app?.show(routed()));
addEventListener("focus", () => app?.current.refresh?.());
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.altKey || document.querySelector("dialog")) return;
  const direction = { z: event.shiftKey ? "redo" : "undo", y: event.ctrlKey && "redo" }[event.key.toLowerCase()];
  // Where text is typed, those keys undo that text alone.
  const inText = event.target.matches(".cm-content, input:not([type=checkbox])");
  if (event.key === "Enter") app?.current.run?.();
  else if (direction && !inText) app?.current.travel?.(direction);
  else return;
  event.preventDefault();
});
await restoreFiles([...allWorks(), ...allSteps()]);
await connect();
