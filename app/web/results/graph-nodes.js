// What a graph's request says of its nodes, however wrong the rest of it is.
import { isObject, listOf } from "../core/json.js";

export const nodesOf = (request) => listOf(request?.nodes).filter(isObject);

/** The tensors that a node reads, and those that it makes. */
function flowOf({ name, op, outputs, args, ...fields }, known) {
  const passed = (wanted) =>
    listOf(args)
      .filter((each) => each?.tensor && (each.role === "input") === wanted)
      .map(({ tensor }) => tensor);
  const named = [...Object.values(fields), ...listOf(fields.post_ops).map((step) => step?.arg)].filter((value) =>
    known.has(value),
  );
  return [
    [...named, ...passed(true)],
    [...Object.values(outputs ?? {}), ...passed(false)],
  ];
}

export function describeNodes(request) {
  const made = nodesOf(request).flatMap((node) => flowOf(node, new Set())[1]);
  const known = new Set([...Object.keys(request?.tensors ?? {}), ...made]);
  const flow = (node) =>
    flowOf(node, known)
      .map((names) => names.join(", "))
      .join(" → ");
  return {
    made,
    nodes: nodesOf(request).map((node) => ({ node: String(node.name), ops: [String(node.op)], flow: flow(node) })),
  };
}
