import { button, h, region } from "../core/dom.js";
import { shapeText } from "../core/format.js";
import { fileNamed, shownWork } from "../core/tensor-files.js";
import { DTYPES, setSource, sourceOf, useFile } from "../core/tensors.js";
import { pickFileFor, takesTensor } from "../shell/drop.js";
import { choiceField, field, isReadable, select, textField } from "./fields.js";

const SOURCES = ["random", "arange", "constant", ["data", "list"], ["file", ".npy file"], "base64"];

function valueFields(tensor, at, element) {
  const inFill = (key, placeholder, check) =>
    textField(tensor.fill, key, [...at, "fill"], { placeholder, size: "tiny", check });
  const ordered = (low) => typeof low === "number" && low > tensor.fill.high && "must not be above high";
  switch (sourceOf(tensor)) {
    case "random":
      return h("div.fields", inFill("seed", "0"), inFill("low", null, ordered), inFill("high"));
    case "constant":
      return inFill("value");
    case "data":
      return textField(tensor, "data", at, {
        size: "wide",
        blank: [],
        placeholder: "[[1, 2], [3, 4]]",
        check: isReadable,
      });
    case "base64":
      return textField(tensor, "base64", at, { size: "wide", codec: "text", blank: "" });
    case "file": {
      const file = fileNamed(tensor.file);
      const label = file ? tensor.file : `Choose ${tensor.file || "a file"}…`;
      return field(
        "file",
        button(label, () => pickFileFor(element, ".npy")),
        [...at, "file"],
        { size: "wide" },
      );
    }
  }
}

/** `values` is "needed", "optional" or "none". `codec` is the shape's. */
export function tensorFields(tensor, at, { dtype = "float32", values = "needed", codec = "list" } = {}) {
  const element = takesTensor(h("div.contents.tensor"), (entry) => useFile(shownWork(), tensor, entry));
  return region(element, (refresh) => {
    const file = fileNamed(tensor.file);
    const implied = file ? shapeText(file.shape).slice(1, -1) : "data" in tensor ? "as listed" : "2, 3";
    const choose = (source) => {
      setSource(tensor, source);
      refresh();
    };
    const sources = values === "optional" ? [["none", "zeros"], ...SOURCES] : SOURCES;
    return [
      choiceField(tensor, "dtype", at, DTYPES, { fallback: file?.dtype ?? dtype }),
      textField(tensor, "shape", at, { codec, placeholder: implied, size: "medium" }),
      values !== "none" && field("values", select(sources, sourceOf(tensor), choose), [...at, "fill"]),
      valueFields(tensor, at, element),
    ];
  });
}
