import { problemsOf, upload } from "../core/api.js";
import { button, fill, h, panel } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { pickFiles } from "../shell/drop.js";

/** `onAdded` hears of each model that the server takes. */
export function uploader(limits, onAdded) {
  const name = h("input", { type: "text", placeholder: "the file's name", spellcheck: "false", autocomplete: "off" });
  const status = h("div.upload", { role: "status" });
  const chooser = button("Choose an ONNX file…", () => pickFiles(".onnx", ([file]) => send(file)));
  const fail = (messages) =>
    fill(
      status,
      messages.map((message) => h("p.problem", message)),
    );

  async function send(file) {
    // A server that refuses a body for its size hangs up, and a browser then hides the reason.
    if (file.size > limits.max_body_bytes) {
      return fail([
        `${file.name} has ${bytes(file.size)}, and this server takes ${bytes(limits.max_body_bytes)} (FENCEPOST_MAX_BODY_BYTES).`,
      ]);
    }
    const called = name.value.trim() || file.name.replace(/\.onnx$/i, "").replace(/[^\w.-]|^[.-]/g, "_");
    const sending = new AbortController();
    const bar = h("progress", { max: file.size || 1, value: 0, "aria-label": "Upload" });
    const note = h("span.muted", `Sending ${file.name}…`);
    const onProgress = (sent) => {
      bar.value = sent;
      note.textContent =
        sent < file.size
          ? `Sent ${bytes(sent)} of ${bytes(file.size)}`
          : `Sent ${bytes(file.size)}. Checking and building…`;
    };
    fill(
      status,
      bar,
      h(
        "div.row",
        note,
        button("Cancel", () => sending.abort(), { class: "quiet" }),
      ),
    );
    chooser.disabled = true;
    try {
      const model = await upload(`/v1/models/${encodeURIComponent(called)}`, file, onProgress, sending.signal);
      fill(status, h("p", h("span.badge.ok", "✓ added"), ` ${model.name}, version ${model.version}`));
      await onAdded(model);
    } catch (error) {
      fail(problemsOf(error).map(({ message }) => message));
    } finally {
      chooser.disabled = false;
    }
  }

  const element = panel(
    "Add a model",
    h("div.row.padded.bottom", h("label.stacked", h("span", "name"), name), chooser, h("small", "or drop one here")),
    status,
  );
  element.addEventListener("input", (event) => event.stopPropagation());
  return { element, send };
}
