import { h } from "../core/dom.js";

export function pickFiles(accept, onPick, multiple = false) {
  h("input", {
    type: "file",
    accept,
    multiple,
    onchange: ({ target }) => target.files.length && onPick([...target.files]),
  }).click();
}

/** `onDrop(files, target)` hears of files that are dropped anywhere on the page. */
export function installDrop(onDrop) {
  const hasFiles = (event) => event.dataTransfer?.types.includes("Files");
  const highlight = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || highlight(false));
  const drop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    event.stopPropagation();
    highlight(false);
    onDrop([...event.dataTransfer.files], event.target);
  };
  // While capturing, since CodeMirror would paste the file's text.
  addEventListener("drop", drop, true);
}
