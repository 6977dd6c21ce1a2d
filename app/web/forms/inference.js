// Between a model view's content and an inference request.
import { cloneWithInactive } from "../core/inactive.js";
import { isObject, listOf } from "../core/json.js";
import { inputFrom, inputTensor, shapesOf } from "./model-inputs.js";

export const SETTINGS = ["checks", "repeat", "device", "timeout_s", "seed", "precision", "statistics", "verify"];

const keyOf = (model, port) => JSON.stringify([model.name, port]);

const namesOf = (some) =>
  some
    .map(({ name }) => name)
    .sort()
    .join(", ") || "none";

export const inputOf = (content, model, port) => (content.inputs[keyOf(model, port)] ??= { kind: "random" });

/** The names of the inner tensors that are wanted beside the outputs. */
export const innerOf = (content, model) =>
  (content.inner?.[`of ${model.name}`] ?? "").split(",").flatMap((each) => each.trim() || []);

export function inputShapes(work, model) {
  const inputs = model.inputs.map((port) => inputOf(work.content, model, port));
  return shapesOf(model.inputs, inputs, work);
}

export async function inferenceOf(work, model) {
  const [{ content }, shapes] = [work, inputShapes(work, model)];
  const inner = innerOf(content, model);
  const wanted = new Set([...model.outputs.map((port) => port.name), ...inner]);
  const tensors = model.inputs.map((port, i) => inputTensor(port, inputOf(content, model, port), shapes[i], i, work));
  return {
    id: `${model.name}/${model.version}`,
    parameters: { ...content.parameters, profile: true, on_fault: "report" },
    inputs: await Promise.all(tensors),
    ...(inner.length && { outputs: [...wanted].map((name) => ({ name })) }),
  };
}

/** A copy of `content` that gives `model` this request. `refuse(why)` makes the error if it does not suit the model. */
export function contentWith(content, model, { inputs, outputs, parameters }, refuse) {
  const given = inputs.filter(isObject);
  const [has, takes] = [given, model.inputs].map(namesOf);
  if (has !== takes) throw refuse(`its inputs are ${has}, and ${model.name} takes ${takes}. Choose its model first`);
  const copy = Object.assign(cloneWithInactive(content), { name: model.name, version: model.version });
  for (const port of model.inputs) {
    const input = inputFrom(given.find(({ name }) => name === port.name));
    if (!input) throw refuse(`${port.name} has no data that fills its shape`);
    copy.inputs[keyOf(model, port)] = input;
  }
  copy.parameters = Object.fromEntries(Object.entries(parameters ?? {}).filter(([key]) => SETTINGS.includes(key)));
  const inner = listOf(outputs).filter((each) => !model.outputs.some(({ name }) => name === each?.name));
  copy.inner = { ...copy.inner, [`of ${model.name}`]: inner.map((each) => each?.name).join(", ") };
  return copy;
}
