import { address, hasKey } from "../core/api.js";
import { button, dialog, download, h, region } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { spell } from "../core/json.js";
import { asCurl, asPython } from "./snippets.js";

const MOST_SHOWN = 20_000;

async function copy(text, box) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is neither local nor on HTTPS has no clipboard API.
    const holder = h("textarea", text);
    box.append(holder);
    holder.select();
    const copied = document.execCommand("copy");
    holder.remove();
    return copied;
  }
}

export function showExport({ path, request }, files) {
  const call = { url: address(path), request, files: [...files.keys()], keyed: hasKey() };
  const checkable = path.startsWith("/v1/");
  const key = call.keyed ? " It reads your key from FENCEPOST_API_KEY." : "";
  const formats = {
    curl: { file: "request.sh", write: () => asCurl(call), about: `For a POSIX shell.${key}` },
    Python: { file: "request.py", write: () => asPython(call), about: `It needs httpx.${key}` },
    JSON: {
      file: "request.json",
      write: () => `${spell(request)}\n`,
      about: checkable
        ? ["Run it with no server: ", h("code", "fencepost check request.json")]
        : ["The body to post to ", h("code", path)],
    },
  };
  let chosen = "curl";
  const body = region(h("div.export"), (refresh) => {
    const { file, write, about } = formats[chosen];
    const text = write();
    const status = h("span.muted", { role: "status" });
    const tab = (name) =>
      button(name, () => ((chosen = name), refresh()), { name, "aria-pressed": String(name === chosen) });
    const copyAll = async () =>
      (status.textContent = (await copy(text, body)) ? "Copied." : "The browser would not copy. Download it instead.");
    const link = ([name, blob]) => button(name, () => download(name, blob), { class: "quiet" });
    const shown = text.length > MOST_SHOWN ? `${text.slice(0, MOST_SHOWN)}\n… (${bytes(text.length)} in all)` : text;
    return [
      h("div.segments", Object.keys(formats).map(tab)),
      h("pre.scroller", { tabindex: 0, "aria-label": `The request as ${chosen}` }, shown),
      h("p.muted", about),
      files.size > 0 && h("p.muted", "Keep these in the same folder: ", [...files].map(link)),
      h(
        "div.row",
        button("Copy", copyAll, { class: "primary" }),
        button(`Download ${file}`, () => download(file, new Blob([text]))),
        status,
      ),
    ];
  });
  dialog("Export the request", body);
}
