// A kernel's arguments: a row for each parameter of its signature.
import { h, region } from "../core/dom.js";
import { deactivate, takeInactive } from "../core/inactive.js";
import { isObject } from "../core/json.js";
import { shownWork } from "../core/tensor-files.js";
import { VALUE_SOURCES, restoreSource, setSource, sourceOf, useFile } from "../core/tensors.js";
import { takesTensor } from "../shell/drop.js";
import { choiceField, field, flagField, group, isReadable, more, select, strayFields, textField } from "./fields.js";
import { guessArgument } from "./guesses.js";
import { tensorFields } from "./tensor.js";

const ROLES = ["input", "output", "inout", "scratch"];
const EXTRAS = {
  view: '{"offset": 0, "shape": [2, 4]}',
  expect: "1 2 3, or a .npy file",
  rtol: null,
  atol: null,
  unwritten: "[[4, 7]]",
};
const BUFFER_KEYS = [
  "name",
  "role",
  "dtype",
  "shape",
  "same_as",
  "null",
  "image",
  ...VALUE_SOURCES,
  ...Object.keys(EXTRAS),
];
const ADDRESSING = ["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"];

/** For an argument whose parameter is not known, as while the source does not compile. */
export function kindOf(argument) {
  if (argument.image) return "image";
  if (argument.role || "same_as" in argument || argument.null) return "buffer";
  if (argument.sampler) return "sampler";
  return "local_bytes" in argument ? "local" : "base64" in argument ? "struct" : "scalar";
}

const roleOf = (argument) => (argument.null ? "null" : "same_as" in argument ? "same_as" : argument.role);

function setRole(argument, role, fresh) {
  const [from, to] = [roleOf(argument), role].map((each) => (each === "null" || each === "same_as" ? each : "buffer"));
  if (from !== to) {
    deactivate(
      argument,
      from,
      Object.keys(argument).filter((key) => key !== "name"),
    );
    Object.assign(
      argument,
      takeInactive(argument, to) ?? { null: { null: true }, same_as: { same_as: "" }, buffer: fresh }[to],
    );
  }
  if (to !== "buffer") return;
  argument.role = role;
  if (role === "output") setSource(argument, "none");
  else if (role !== "scratch" && sourceOf(argument) === "none") restoreSource(argument);
}

/** The fold with `view`, `expect` and its tolerances. A file that is dropped there is what the buffer must hold. */
function extraFields(argument, at) {
  const extra = ([key, placeholder]) => {
    const codec = key === "expect" ? "tensor" : "json";
    return textField(argument, key, at, { codec, placeholder, size: placeholder ? "wide" : "tiny", check: isReadable });
  };
  const [view, ...rest] = Object.entries(EXTRAS).map(extra);
  takesTensor(view, ({ name }) => {
    throw new Error(`${name} was not used: a view is a layout, and has no values.`);
  });
  const given = Object.keys(EXTRAS).some((key) => key in argument);
  return takesTensor(more("view, expect", given, view, rest), (entry) => {
    if (!isObject(argument.expect)) argument.expect = {};
    useFile(shownWork(), argument.expect, entry);
  });
}

function bufferFields(argument, parameter, at, request) {
  return region(h("div.contents"), (refresh) => {
    const alias = "same_as" in argument;
    const role = roleOf(argument);
    const roles = [...ROLES, ["same_as", "same as"], ...(parameter.kind === "image" ? [] : ["null"])];
    const choose = (chosen) => {
      setRole(
        argument,
        chosen,
        guessArgument({ lanes: 1, size: 4, dtype: "float32", ...parameter }, request.global_size),
      );
      refresh();
    };
    const values = { output: "none", scratch: "optional" }[role];
    return [
      field(alias ? "buffer" : "role", select(roles, role, choose), [...at, alias ? "buffer" : "role"]),
      alias && textField(argument, "same_as", at, { codec: "text", blank: "", placeholder: "a name" }),
      alias && choiceField(argument, "role", at, [[undefined, "the same"], ...ROLES]),
      ROLES.includes(role) && tensorFields(argument, at, { values, codec: "sizes" }),
      argument.image &&
        ["order", "type"].map((key) => textField(argument.image, key, [...at, "image"], { codec: "text" })),
      strayFields(argument, BUFFER_KEYS, at),
      !argument.null && extraFields(argument, at),
    ];
  });
}

function controls(argument, parameter, at, request) {
  const only = (key, options) => {
    const check = () =>
      Object.keys(argument).every((each) => each === "name") && `is empty: ${argument.name} needs a value`;
    return [textField(argument, key, at, { ...options, check }), strayFields(argument, ["name", key], at)];
  };
  switch (parameter.kind) {
    case "buffer":
    case "image":
      return bufferFields(argument, parameter, at, request);
    case "local":
      return only("local_bytes");
    case "struct":
      return "value" in argument ? only("value", { size: "wide" }) : only("base64", { codec: "text", size: "wide" });
    case "sampler":
      argument.sampler ??= {};
      return [
        choiceField(argument.sampler, "addressing", [...at, "sampler"], ADDRESSING, {
          fallback: "none",
          size: "fitted",
        }),
        choiceField(argument.sampler, "filter", [...at, "sampler"], ["nearest", "linear"], { fallback: "nearest" }),
        flagField(argument.sampler, "normalized", [...at, "sampler"]),
      ];
    case "unsupported":
      return h("p.muted", "No request can give a parameter of this type.");
    default:
      return only("value", { codec: "terms", size: "medium" });
  }
}

export function argumentRows(request, signature) {
  return request.args.map((argument, i) => {
    const parameter = signature?.parameters.find(({ name }) => name === argument.name) ?? { kind: kindOf(argument) };
    const title = [h("code", String(argument.name)), parameter.type && h("small", parameter.type.replaceAll("__", ""))];
    return group(title, ["args", i], controls(argument, parameter, ["args", i], request));
  });
}
