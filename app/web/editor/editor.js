import { button, fill, h } from "../core/dom.js";
import * as cm from "../vendor/codemirror.js";
import { opencl } from "./opencl.js";

const SEVERITIES = { error: "error", warning: "warning" };

/** Left to itself, Chromium gives text that replaces a selection an inline style, which the policy refuses. */
function typeOverSelection({ inputType, data, isComposing }, view) {
  if (inputType !== "insertText" || isComposing || data === null || view.state.selection.main.empty) return false;
  view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
  return true;
}

const COMMON = [
  cm.EditorView.cspNonce.of(document.querySelector("script[nonce]").nonce),
  cm.EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
  cm.EditorView.lineWrapping,
  cm.lintGutter(),
  cm.lineNumbers(),
  cm.history(),
  cm.highlightSpecialChars(),
  cm.highlightActiveLine(),
  cm.bracketMatching(),
  cm.indentOnInput(),
  cm.syntaxHighlighting(cm.classHighlighter),
  // Tab is left alone, so that it moves the focus. Mod-Enter is the page's, and runs.
  cm.keymap.of([
    { key: "Mod-Enter", run: () => true },
    ...cm.defaultKeymap,
    ...cm.historyKeymap,
    ...cm.searchKeymap,
    ...cm.lintKeymap,
  ]),
];

function rangeOf(doc, { line, column }) {
  const { from, to, text } = doc.line(Math.min(Math.max(line, 1), doc.lines));
  const start = Math.min(from + (column ? column - 1 : text.search(/\S|$/)), to);
  const word = text.slice(start - from).match(/^("[^"]*"|\w+|.?)/)[0];
  return { from: start, to: column ? start + word.length : to };
}

/** The least change that makes `text` of a state's document. */
function changeTo(state, text) {
  const [old, fresh] = [state.doc.toString(), state.toText(text).toString()];
  const most = Math.min(old.length, fresh.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === fresh[start]) start++;
  while (end < most - start && old.at(-1 - end) === fresh.at(-1 - end)) end++;
  return { from: start, to: old.length - end, insert: fresh.slice(start, fresh.length - end) };
}

/** One editor for several files, each with its own tab, history and marks. */
export class Editor {
  #files = new Map();
  // Also those whose tabs went away during typing, as a graph's do while its JSON is incomplete.
  #known = new Map();
  #current;
  #tabs = h("div.tabs", { role: "group", "aria-label": "Files" });
  #view = new cm.EditorView({ extensions: COMMON });

  /**
   * `onEdit(id, text)` hears of what is typed. Without it, the files can only be read. If `onAdd(id)` is set, the tabs
   * of C end with a button that adds a header.
   */
  constructor(onEdit) {
    this.onEdit = onEdit;
    this.element = h("section.panel.editor", this.#tabs, this.#view.dom);
  }

  /**
   * Each is `{id, label, text, json, onRename, onRemove}`. One whose text has not changed keeps its state. `continues`
   * says that any change comes from typing in another tab, and so is a step of the file's own history.
   */
  setFiles(files, { continues = false } = {}) {
    const old = this.#known;
    const stateOf = (file) => {
      const kept = old.get(file.id)?.state;
      if (kept?.doc.eq(kept.toText(file.text))) return kept;
      return kept && continues ? kept.update({ changes: changeTo(kept, file.text) }).state : this.#newState(file);
    };
    this.#files = new Map(
      files.map((file) => [file.id, { ...file, state: stateOf(file), marks: old.get(file.id)?.marks }]),
    );
    this.#known = new Map([...(continues ? old : []), ...this.#files]);
    this.#show(this.#files.has(this.#current) ? this.#current : files[0].id);
  }

  /** Gives the focus to that file, or else to the one that is shown. */
  open(id) {
    if (this.#files.has(id)) this.#show(id);
    this.#view.focus();
  }

  get current() {
    return this.#current;
  }

  /**
   * Shows a run's marks, and if it has a `first` finding, goes to that one's mark unless someone may be typing. After
   * an edit during the run, which `stale` says, only the lines that still read as they did are marked.
   */
  showRun(marks, first, stale) {
    const unchanged = ({ id, line, text }) => {
      const doc = this.#files.get(id)?.state.doc;
      return text && line <= doc?.lines && doc.line(line).text.trim() === text.trim();
    };
    this.setMarks(stale ? marks.filter(unchanged) : marks);
    const target = first && marks.find(({ line }) => line);
    if (target && !stale && !this.#view.dom.contains(document.activeElement)) this.reveal(target);
  }

  /** Each is `{id, line, column, severity, message}`. */
  setMarks(marks) {
    for (const [id, file] of this.#files) {
      const own = marks.filter((mark) => mark.id === id && mark.line);
      const diagnostics = own.map((mark) => ({
        ...rangeOf(file.state.doc, mark),
        severity: SEVERITIES[mark.severity] ?? "info",
        message: mark.message,
      }));
      const change = cm.setDiagnostics(file.state, diagnostics);
      if (id === this.#current) this.#view.dispatch(change);
      else file.state = file.state.update(change).state;
      file.marks = own.filter((mark) => mark.severity in SEVERITIES).length;
    }
    this.#drawTabs();
  }

  /** An action that goes to the place, if it is in one of the files. */
  wayTo(place) {
    return place.line && this.#files.has(place.id) ? () => this.reveal(place, true) : undefined;
  }

  reveal(place, focus = false) {
    if (!this.#files.has(place.id)) return;
    this.#show(place.id);
    const { from } = rangeOf(this.#view.state.doc, place);
    const { scrollDOM } = this.#view;
    this.#view.dispatch({ selection: { anchor: from }, scrollIntoView: focus });
    if (focus) this.#view.focus();
    // CodeMirror's own scrolling would move the page too, away from the result.
    else scrollDOM.scrollTop = this.#view.lineBlockAt(from).top - scrollDOM.clientHeight / 2;
  }

  #newState({ id, label, text, json }) {
    const listener = cm.EditorView.updateListener.of((update) => {
      this.#files.get(id).state = update.state;
      if (update.docChanged) this.onEdit(id, update.state.doc.toString());
    });
    const language = json ? cm.json() : [opencl, cm.indentUnit.of("    ")];
    const named = cm.EditorView.contentAttributes.of({ "aria-label": `Text of ${label}` });
    const locked = cm.EditorState.readOnly.of(!this.onEdit);
    return cm.EditorState.create({ doc: text, extensions: [COMMON, language, named, listener, locked] });
  }

  #show(id) {
    const { state } = this.#files.get(id);
    this.#current = id;
    if (this.#view.state !== state) this.#view.setState(state);
    this.#drawTabs();
  }

  #drawTabs() {
    const tab = ({ id, label, marks, onRename, onRemove }) => [
      button([label, marks > 0 && h("span.tally", { title: "Marks in this file" }, marks)], () => this.open(id), {
        "aria-pressed": String(id === this.#current),
      }),
      onRename && id === this.#current && button("✎", onRename, { "aria-label": `Rename ${label}`, title: "Rename" }),
      onRemove && id === this.#current && button("✕", onRemove, { "aria-label": `Remove ${label}`, title: "Remove" }),
    ];
    const adds = this.onAdd && !this.#files.get(this.#current)?.json;
    const adder = adds ? button("+ header", () => this.onAdd(this.#current), { class: "adds" }) : null;
    fill(this.#tabs, [...this.#files.values()].map(tab), adder);
  }
}
