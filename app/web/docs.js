// Swagger UI, with types shown by name, replies' numbers on one line, and an upload whose example needs no file.
const UPLOAD = "/v1/models/{name}";

/** Takes "or null" off each optional field, which Swagger UI would show as a choice of two, one level further down. */
function withoutNulls(_, value) {
  if (!value?.anyOf) return value;
  const { anyOf, ...own } = value;
  if (own.default === null) delete own.default;
  const choices = anyOf.filter((choice) => choice.type !== "null");
  return choices.length === 1 ? { ...choices[0], ...own } : { ...own, anyOf: choices };
}

function typeName(schema) {
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return choices.map(typeName).join(" | ");
  const values = schema.enum ?? (schema.const === undefined ? null : [schema.const]);
  if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return `[${typeName(schema.items ?? {})}]`;
  if (schema.type === "object" && !schema.properties && schema.additionalProperties instanceof Object) {
    return `{name: ${typeName(schema.additionalProperties)}}`;
  }
  return (schema.properties && schema.title) || [schema.type ?? "any"].flat().join(" | ");
}

/** Joins the lines of each list of numbers in indented JSON. A line cannot end inside a string. */
function compact(text) {
  const lists = /\[\n[-+.,\de\s]+\]/g;
  return text.replace(lists, (list) => list.replace(/\s+/g, "").replaceAll(",", ", "));
}

const lookUp = (keys) => keys.reduce((value, key) => value[key], spec);

/** With each reference replaced by what it refers to, unless it lies inside that. */
function inlined(value, within = []) {
  if (Array.isArray(value)) return value.map((each) => inlined(each, within));
  if (!(value instanceof Object)) return value;
  const { $ref, ...own } = value;
  if (!$ref) return Object.fromEntries(Object.entries(own).map(([key, each]) => [key, inlined(each, within)]));
  return within.includes($ref) ? own : inlined({ ...lookUp($ref.split("/").slice(1)), ...own }, [...within, $ref]);
}

const readable = ({ React }) => ({
  // Swagger UI's own resolver goes over the whole document, for most of a second, whenever a route is opened.
  fn: { resolveSubtree: async (_, path) => ({ spec: inlined(lookUp(path)), errors: [] }) },
  wrapComponents: {
    HighlightCode: (Original) => (props) =>
      React.createElement(Original, props, props.children?.replace ? compact(props.children) : props.children),
  },
  components: {
    // Swagger UI calls every object "object", so a list of post-ops would read "object | object | object".
    JSONSchema202012KeywordType: ({ schema }) =>
      React.createElement(
        "strong",
        { className: "json-schema-2020-12__attribute json-schema-2020-12__attribute--primary" },
        typeName(schema),
      ),
  },
});

const spec = JSON.parse(await (await fetch("openapi.json")).text(), withoutNulls);
const upload = spec.paths[UPLOAD].put;
const exampleName = upload.parameters.find((parameter) => parameter.name === "name").example;
// Swagger UI cannot start with a file chosen, and would not send the request without one.
upload.requestBody.required = false;

async function withFiles(request) {
  // Swagger UI sends an empty text for each file that was not chosen.
  if (request.body instanceof FormData) {
    for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
  }
  const isExample = new URL(request.url, location).pathname === UPLOAD.replace("{name}", exampleName);
  if (request.method === "PUT" && isExample && !request.body) {
    request.body = new File([await (await fetch("static/example.onnx")).blob()], "example.onnx");
    request.headers["Content-Type"] = "application/octet-stream";
  }
  return request;
}

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
const ui = SwaggerUIBundle({
  spec,
  dom_id: "#docs",
  plugins: [readable],
  requestInterceptor: withFiles,
  deepLinking: true,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelExpandDepth: 2,
  defaultModelsExpandDepth: 0,
  // By default the schema is sent to an online validator.
  validatorUrl: null,
});

// Swagger UI would open a link from the introduction to a route in a new tab.
document.addEventListener("click", (event) => {
  const link = event.target.closest(".info a[href^='#/']");
  if (!link) return;
  event.preventDefault();
  const [, tag, operation] = link.hash.split("/").map(decodeURIComponent);
  ui.layoutActions.show(["operations-tag", tag], true);
  ui.layoutActions.show(["operations", tag, operation], true);
  requestAnimationFrame(() => document.querySelector(`.opblock[id$='-${operation}']`).scrollIntoView());
});
