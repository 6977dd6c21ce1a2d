import { button, h, notify, region } from "../core/dom.js";
import { shapeText } from "../core/format.js";
import { addFile, fileNamed, shownWork, useFile } from "../core/tensor-files.js";
import { DTYPES, VALUE_SOURCES, shapeOf } from "../core/tensors.js";
import { pickFiles } from "../shell/drop.js";
import { announce, choiceField, field, isJson, select, textField } from "./fields.js";

const SOURCES = ["random", "arange", "constant", ["data", "list"], ["file", ".npy file"], "base64"];
const STARTS = {
  random: () => ({ fill: { kind: "random" } }),
  arange: () => ({ fill: { kind: "arange" } }),
  constant: () => ({ fill: { kind: "constant", value: 0 } }),
  data: () => ({ data: [] }),
  file: () => ({ file: "" }),
  base64: () => ({ base64: "" }),
};

const sourceOf = (tensor) => tensor.fill?.kind ?? VALUE_SOURCES.find((key) => tensor[key] != null) ?? "none";

export function setSource(tensor, source) {
  const shape = shapeOf(tensor);
  const file = fileNamed(tensor.file);
  for (const key of VALUE_SOURCES) delete tensor[key];
  if (file) tensor.dtype ??= file.dtype;
  if (source === "data") delete tensor.shape;
  else if (shape) tensor.shape = shape;
  Object.assign(tensor, STARTS[source]?.());
}

function valueFields(tensor, at, take) {
  const inFill = (key, placeholder, check) =>
    textField(tensor.fill, key, [...at, "fill"], { placeholder, size: "tiny", check });
  const ordered = (low) => low > tensor.fill.high && "must not be above high";
  switch (sourceOf(tensor)) {
    case "random":
      return h("div.fields", inFill("seed", "0"), inFill("low", null, ordered), inFill("high"));
    case "constant":
      return inFill("value");
    case "data":
      return textField(tensor, "data", at, { size: "wide", blank: [], placeholder: "[[1, 2], [3, 4]]", check: isJson });
    case "base64":
      return textField(tensor, "base64", at, { size: "wide", codec: "text", blank: "" });
    case "file": {
      const file = fileNamed(tensor.file);
      const label = file ? tensor.file : `Choose ${tensor.file || "a file"}…`;
      return field(
        "file",
        button(label, () => pickFiles(".npy", ([chosen]) => take(chosen))),
        [...at, "file"],
        { size: "wide" },
      );
    }
  }
}

/** `values` is "needed", "optional" or "none". `onFile` hears of a file that was put in. */
export function tensorFields(tensor, at, { dtype = "float32", values = "needed", onFile } = {}) {
  const element = h("div.contents.tensor");
  return region(element, (refresh) => {
    element.takeFile = async (file) => {
      try {
        useFile(shownWork(), tensor, await addFile(file));
      } catch (error) {
        return notify(error.message);
      }
      announce(element);
      (onFile ?? refresh)();
    };
    const file = fileNamed(tensor.file);
    const implied = file ? shapeText(file.shape).slice(1, -1) : "data" in tensor ? "as listed" : "2, 3";
    const choose = (source) => {
      setSource(tensor, source);
      refresh();
    };
    const sources = values === "optional" ? [["none", "zeros"], ...SOURCES] : SOURCES;
    return [
      choiceField(tensor, "dtype", at, DTYPES, { fallback: file?.dtype ?? dtype }),
      textField(tensor, "shape", at, { codec: "list", placeholder: implied, size: "medium" }),
      values !== "none" && field("values", select(sources, sourceOf(tensor), choose), [...at, "fill"]),
      valueFields(tensor, at, element.takeFile),
    ];
  });
}
