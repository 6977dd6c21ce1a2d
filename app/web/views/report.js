import { button, fill, h, notify, panel, state } from "../core/dom.js";
import { baseName } from "../core/includes.js";
import { fileNamed, storeFile } from "../core/tensor-files.js";
import { programPanel, runResults } from "../results/run-report.js";
import { pickFiles } from "../shell/drop.js";
import { documentOf } from "../shell/reading.js";
import { openRequest } from "../shell/requests.js";
import { Bench } from "./bench.js";

const COMMAND = "fencepost run --save launches --format json --output report.json -- ./program";

const namesIn = (report) => (report?.findings ?? []).flatMap(({ saved }) => (saved ? baseName(saved) : []));

/** Shows what `fencepost run` found. Its work's files are the saved launches. */
export class ReportView extends Bench {
  constructor(app) {
    super(app, "report", "Report", {}, "A report's findings appear here, each with the way to its launch.");
    this.runButton.hidden = this.exportButton.hidden = this.runButton.disabled = true;
  }

  /** `launches` came with the report. Of the `earlier` ones, it takes those that it names. */
  async openReport({ name, body: report }, launches, earlier) {
    try {
      runResults(report, () => null);
      programPanel(report);
    } catch {
      throw new Error(`${name} is not a whole report of fencepost run.`);
    }
    const named = earlier.filter((file) => namesIn(report).includes(file.name));
    this.replace({ report }, { origin: name, files: await this.#stored(new Set([...named, ...launches])) });
  }

  wantsLaunch(name) {
    return namesIn(this.content.report).includes(name);
  }

  async addLaunches(launches) {
    Object.assign(this.work.files, await this.#stored(launches));
    this.changed("add launches", { opening: true, outdates: false });
  }

  check() {}

  draw() {
    const { report } = this.content;
    if (!report) {
      const how = ["Drop it here, with the launches that it saved:", h("br"), h("code", COMMAND)];
      return fill(this.form, state("empty", "Open the report of a whole program", how));
    }
    const names = Object.keys(this.work.files).sort();
    const rows = names.map((name) =>
      h(
        "li",
        button(name, () => this.#openLaunch(name), { class: "quiet" }),
      ),
    );
    const saved = rows.length > 0 && panel("Saved launches", h("ul.padded.scroller", rows));
    fill(this.form, programPanel(report), saved);
    this.results.show(runResults(report, (path) => this.#launchButton(path)));
  }

  async #stored(launches) {
    return Object.fromEntries(await Promise.all([...launches].map(async (file) => [file.name, await storeFile(file)])));
  }

  #launchButton(path) {
    const name = baseName(path);
    if (fileNamed(name, this.work))
      return button("Open this launch", () => this.#openLaunch(name), { class: "accented" });
    const take = async (files) => {
      if (!files.some((file) => file.name === name)) return notify(`This finding's launch is in ${path}.`);
      await this.addLaunches(files);
      await this.#openLaunch(name);
    };
    return button(`Choose ${name}…`, () => pickFiles(".json", take, true), { title: path });
  }

  async #openLaunch(name) {
    try {
      const saved = fileNamed(name, this.work);
      if (!saved) throw new Error(`This browser no longer has ${name}. Drop it here again.`);
      await openRequest(this.app, await documentOf(new File([saved.blob], name)));
      await this.app.current.run();
    } catch (error) {
      notify(error.message);
    }
  }
}
