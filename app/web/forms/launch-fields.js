// The fields of a kernel's launch, but for its arguments.
import { field, more, select, strayFields, textField } from "./fields.js";
import { SEARCH_KEYS, searchFields } from "./search.js";

export const RUN_PATH = "/v1/kernels/run";
const OWN_FIELDS = [
  "source",
  "headers",
  "kernel",
  "options",
  "global_size",
  "local_size",
  "global_offset",
  "sub_group_size",
  "args",
  "checks",
];

/** `kernels` are the names to choose among, if there is a choice. */
export function launchFields(request, schemas, kernels, onChoose) {
  const schema = schemas.requestOf(RUN_PATH);
  const options = Object.keys(schema.properties).filter((key) => !OWN_FIELDS.includes(key));
  const size = (key, placeholder) =>
    textField(request, key, [], { codec: "sizes", placeholder, size: request.vary == null ? "small" : "wide" });
  return [
    kernels && field("kernel", select(kernels, request.kernel, onChoose), ["kernel"], { size: "fitted" }),
    size("global_size"),
    size("local_size", "any"),
    size("global_offset", "0"),
    textField(request, "sub_group_size", [], {
      placeholder: "default",
      about: schema.properties.sub_group_size.description,
    }),
    schemas.fields(schema, request, [], ["checks"]),
    textField(request, "options", [], { codec: "words", placeholder: "-DTILE=16", size: "wide" }),
    strayFields(request, [...Object.keys(schema.properties), ...SEARCH_KEYS], []),
    searchFields(request, schemas),
    more(
      "Run options",
      options.some((key) => key in request),
      schemas.fields(schema, request, [], options),
    ),
  ];
}
