// Keeps a kernel's launch, which is its range and arguments, in step with a source that changes.
// What the source has no place for any more becomes inactive, and returns with its parameter or its kernel.
import { cloneWithInactive, deactivate, inactiveOf, listInactive, takeInactive } from "../core/inactive.js";
import { GUESSED, guessArgument, guessRange, markArgument } from "./guesses.js";

const SIZES = ["global_size", "local_size", "global_offset", "sub_group_size"];
const LAUNCH = [...SIZES, "args"];

const kernelChoice = (name) => `kernel ${name}`;
const parameterOf = (signature, { name }) => signature?.parameters.find((each) => each.name === name);

/** An argument suits only a parameter of its name and kind. One that never had a parameter suits any of its name. */
const argumentChoice = (name, parameter) =>
  JSON.stringify([name, parameter?.kind, parameter?.kind === "vector" && parameter.lanes]);

export const launchText = (request) => JSON.stringify(LAUNCH.map((key) => request[key]));

export const inactiveNames = ({ args }) => [
  ...new Set(Object.values(inactiveOf(args)).map(({ argument }) => argument.name)),
];

export const hasInactiveLaunch = (request, name) => kernelChoice(name) in inactiveOf(request);

/** Whether the launch has an argument, active or not, for each of the kernel's parameters. */
export function coversParameters(request, signature) {
  const names = [...request.args.map(({ name }) => name), ...inactiveNames(request)];
  return signature.parameters.every(({ name }) => names.includes(name));
}

export const fitsParameters = ({ args }, signature) =>
  args.length > 0 && args.every((argument) => parameterOf(signature, argument));

export function resetLaunch(request, signature) {
  for (const key of SIZES) delete request[key];
  Object.assign(request, { global_size: guessRange(signature), args: [] });
}

/** A range that the user gave keeps its sizes when the kernel gains an axis. A guessed one is guessed again. */
function addAxes(request, signature) {
  const { global_size: range, local_size: local, global_offset: offset } = request;
  if (!Array.isArray(range) || (inactiveOf(range)[GUESSED] && !local && !offset)) return;
  const more = guessRange(signature).slice(range.length);
  if (!more.length) return;
  request.global_size = [...range, ...more];
  if (Array.isArray(local)) local.push(...more.map((_, i) => signature.required_local_size?.[range.length + i] ?? 1));
  if (Array.isArray(offset)) offset.push(...more.map(() => 0));
}

/** `previous` is the signature that the arguments last matched, if that is known. */
export function matchArguments(request, signature, previous) {
  const { args } = request;
  if (previous?.dimensions < signature.dimensions) addAxes(request, signature);
  const guess = (parameter) => markArgument({ name: parameter.name, ...guessArgument(parameter, request.global_size) });
  const active = new Map(
    args.map((argument) => {
      const parameter = parameterOf(previous, argument) ?? parameterOf(signature, argument);
      return [argumentChoice(argument.name, parameter), { argument, parameter }];
    }),
  );
  const matched = signature.parameters.map((parameter) => {
    const choice = argumentChoice(parameter.name, parameter);
    const kept = active.get(choice) ?? takeInactive(args, choice) ?? takeInactive(args, argumentChoice(parameter.name));
    active.delete(choice);
    if (!kept) return guess(parameter);
    const { argument, parameter: before = parameter } = kept;
    if (before.dtype === parameter.dtype) return argument;
    if (argument.role && !("same_as" in argument)) argument.dtype = guess(parameter).dtype;
    else delete argument.dtype;
    return argument;
  });
  for (const [choice, { argument, parameter }] of active) {
    // Each letter of a name that is being typed makes a parameter, and a guess for it.
    const guessed = parameter && JSON.stringify(argument) === JSON.stringify(guess(parameter));
    const hides = listInactive(argument).some(([, values]) => Object.keys(values).some((key) => key !== GUESSED));
    if (!guessed || hides) inactiveOf(args)[choice] = { argument, parameter };
  }
  args.splice(0, Infinity, ...matched);
}

/** Each kernel of a source has its own launch. Its first is a copy of what it shares with the kernel before. */
export function switchKernel(request, signature, previous) {
  const own = takeInactive(request, kernelChoice(signature.name));
  const sizes = Object.fromEntries(SIZES.filter((key) => key in request).map((key) => [key, request[key]]));
  const shared = cloneWithInactive({ ...sizes, args: request.args.filter((each) => parameterOf(signature, each)) });
  deactivate(request, kernelChoice(previous.name), LAUNCH);
  Object.assign(request, own ?? shared);
  matchArguments(request, signature, own ? undefined : previous);
}
