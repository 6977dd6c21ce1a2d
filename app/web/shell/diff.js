// The difference between an example's two requests: first their kernels, and then the rest.
import { h } from "../core/dom.js";
import { clone, spell } from "../core/json.js";

const CONTEXT = 1;
const SIGNS = { removed: "−", added: "+", kept: " " };

/** By the longest common subsequence. Examples are short enough for its table. */
function compare(old, fresh) {
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(fresh.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      common[i][j] = old[i] === fresh[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const lines = [];
  for (let i = 0, j = 0; i < old.length || j < fresh.length;) {
    if (old[i] === fresh[j]) lines.push({ kind: "kept", text: old[i++], number: ++j });
    else if (i < old.length && (j === fresh.length || common[i + 1][j] >= common[i][j + 1]))
      lines.push({ kind: "removed", text: old[i], number: ++i });
    else lines.push({ kind: "added", text: fresh[j], number: ++j });
  }
  return lines;
}

function textsOf(original) {
  const request = clone(original);
  const texts = new Map();
  for (const holder of [request, ...(request.nodes ?? [])].filter((each) => each.source)) {
    texts.set(holder.name ? `kernel of ${holder.name}` : "kernel", holder.source);
    delete holder.source;
  }
  return texts.set("request", spell(request));
}

export function difference(faulty, fixed) {
  const after = textsOf(fixed);
  return [...textsOf(faulty)].map(([title, text]) => {
    const lines = compare(text.split("\n"), (after.get(title) ?? "").split("\n"));
    const shown = lines.filter((_, i) =>
      lines.slice(Math.max(i - CONTEXT, 0), i + CONTEXT + 1).some(({ kind }) => kind !== "kept"),
    );
    const row = ({ kind, text, number }, i) =>
      h(
        i && lines.indexOf(shown[i]) > lines.indexOf(shown[i - 1]) + 1 ? `div.${kind}.hunk` : `div.${kind}`,
        h("span.number", number),
        h("span.sign", SIGNS[kind]),
        h({ removed: "del", added: "ins", kept: "span" }[kind], text),
      );
    return shown.length > 0 && h("div.diff", h("small", title), shown.map(row));
  });
}
