// The panel that adds a model.
import { get, problemsOf, upload } from "../core/api.js";
import { ask, button, fill, h, panel } from "../core/dom.js";
import { bytes, count } from "../core/format.js";
import { pickFiles } from "../shell/drop.js";

const NEW_VERSION = "Add as a new version";
const OTHER_NAME = "Add under this name";

const nameInput = (placeholder) => h("input", { type: "text", placeholder, spellcheck: "false", autocomplete: "off" });

const versionsOf = async (name) => (await get("/v1/models")).find((model) => model.name === name)?.versions ?? [];

/** Resolves to the `name` to upload under, with the `versions` that it has, or to undefined if the user declines. */
async function confirmName(name, file) {
  const versions = await versionsOf(name);
  if (!versions.length) return { name, versions };
  const other = nameInput();
  const question = [
    h(
      "p",
      `This server already has a model called "${name}". As its next version, ${file.name} would answer everyone's requests that name no version.`,
    ),
    h("label.stacked", h("span", "another name"), other),
  ];
  const answered = ask(`Replace "${name}"?`, question, [NEW_VERSION, OTHER_NAME]);
  const [replace, rename] = other.closest("dialog").querySelectorAll(".row button");
  other.oninput = () => (rename.disabled = !(replace.disabled = other.value.trim() !== ""));
  other.onkeydown = ({ key }) => key === "Enter" && rename.click();
  other.oninput();
  const answer = await answered;
  if (answer === OTHER_NAME) return confirmName(other.value.trim(), file);
  return answer && { name, versions };
}

const isModel = ({ name }) => /\.onnx$/i.test(name);

/** Gives each ONNX file its external data. Among several, a file goes with the one whose name begins its own. */
function withData(files) {
  const groups = new Map(files.filter(isModel).map((file) => [file, []]));
  if (!groups.size && files.length === 1) return new Map([[files[0], []]]);
  const stem = ({ name }) => name.slice(0, -".onnx".length);
  const longestFirst = [...groups.keys()].sort((a, b) => b.name.length - a.name.length);
  for (const file of files.filter((each) => !isModel(each))) {
    const owner = groups.size === 1 ? longestFirst[0] : longestFirst.find((each) => file.name.startsWith(stem(each)));
    if (!owner) throw new Error(`Nothing was uploaded: choose ${file.name} together with the one .onnx file that it is for.`);
    groups.get(owner).push(file);
  }
  return groups;
}

const sizeOf = (files) => files.reduce((sum, { size }) => sum + size, 0);

const spell = ([file, ...data]) => file.name + (data.length ? " with its data" : "");

function bodyOf(files) {
  if (files.length === 1) return files[0];
  const form = new FormData();
  for (const file of files) form.append("files", file);
  return form;
}

/** `onAdded(name, version)` hears of each model that the server takes. */
export function uploader(limits, onAdded) {
  const typed = nameInput("the file's name");
  const status = h("div.upload", { role: "status" });
  // External data may have any name.
  const chooser = button("Choose an ONNX file…", () => pickFiles("", send, true));
  const fail = (...messages) =>
    fill(
      status,
      messages.map((message) => h("p.problem", message)),
    );
  let queue = Promise.resolve();

  /** The server drops an upload whose caller has gone, unless it had just stored it. */
  async function reportCancelled({ name, versions }) {
    fill(status, h("p.muted", "Cancelling…"));
    const stored = (await versionsOf(name)).findLast((version) => !versions.includes(version));
    if (!stored) return fill(status, h("p.muted", "The upload was cancelled."));
    await onAdded(name, stored);
    fail(`Too late to cancel: ${name} now has a version ${stored}. Delete it if it is not wanted.`);
  }

  async function transfer(files, destination) {
    const [sending, size] = [new AbortController(), sizeOf(files)];
    const bar = h("progress", { max: size || 1, value: 0, "aria-label": "Upload" });
    const note = h("span.muted", `Sending ${spell(files)} as ${destination.name}…`);
    const onProgress = (sent) => {
      bar.value = sent;
      note.textContent =
        sent < size ? `Sent ${bytes(sent)} of ${bytes(size)}` : `Sent ${bytes(size)}. Checking and building…`;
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
    // Someone else may take the name after it was found free.
    const headers = destination.versions.length ? {} : { "If-None-Match": "*" };
    try {
      return await upload(`/v1/models/${encodeURIComponent(destination.name)}`, bodyOf(files), {
        headers,
        onProgress,
        signal: sending.signal,
      });
    } catch (error) {
      if (!sending.signal.aborted) throw error;
      await reportCancelled(destination);
    }
  }

  async function add(files) {
    const [file, size] = [files[0], sizeOf(files)];
    // A server that refuses a body for its size hangs up, and a browser then hides the reason.
    if (size > limits.max_body_bytes) {
      return fail(
        `${spell(files)} has ${count(size)} bytes, and this server takes ${count(limits.max_body_bytes)} (FENCEPOST_MAX_BODY_BYTES).`,
      );
    }
    const given = typed.value;
    const name = given.trim() || file.name.replace(/\.onnx$/i, "").replace(/[^\w.-]|^[.-]/g, "_");
    fill(status);
    const destination = await confirmName(name, file);
    if (!destination) return fill(status, h("p.muted", `${file.name} was not uploaded.`));
    const model = await transfer(files, destination);
    if (!model) return;
    // A name is typed for one file.
    if (typed.value === given) typed.value = "";
    await onAdded(model.name, model.version);
    fill(
      status,
      h("p", h("span.badge.ok", "✓ added"), ` ${model.name}, version ${model.version}`),
      model.reason && h("p.muted", model.reason),
    );
  }

  /** One at a time, so that each has its own Cancel, and finds the model that the one before made. */
  function send(files) {
    const report = (error) => fail(...problemsOf(error).map(({ message }) => message));
    const addAll = async () => {
      for (const [file, data] of withData(files)) await add([file, ...data]).catch(report);
    };
    queue = queue.then(async () => {
      chooser.disabled = true;
      await addAll().catch(report);
      chooser.disabled = false;
    });
    return queue;
  }

  const element = panel(
    "Add a model",
    h("div.row.padded.bottom", h("label.stacked", h("span", "name"), typed), chooser, h("small", "or drop one here, with any external data")),
    status,
  );
  element.addEventListener("input", (event) => event.stopPropagation());
  /** Takes away what was said of the last upload, once the page has moved on from it. */
  const clear = () => chooser.disabled || fill(status);
  return { element, send, clear };
}
