import { parseOr } from "./json.js";

const UNJUDGED = ["no_server", "unauthorized", "forbidden", "overloaded", "not_ready", "no_device", "internal_error"];
const KEY = "fencepost.key";
let key = "";
try {
  key = sessionStorage.getItem(KEY) ?? "";
} catch {
  // Storage is switched off, so the key lasts until a reload.
}

export const hasKey = () => key !== "";

export function setKey(value) {
  key = value;
  try {
    sessionStorage.setItem(KEY, value);
  } catch {
    // As above.
  }
}

/** Relative to the page, which a proxy may serve under a prefix. */
export const address = (path) => new URL(`.${path}`, document.baseURI).href;

/** The server's one error body, or a failure of the page's own in that form. */
export class Refusal extends Error {
  constructor(problems) {
    super(problems[0].message);
    this.code = problems[0].code;
    this.problems = problems;
  }

  static of(code, message, loc = []) {
    return new Refusal([{ code, message, loc }]);
  }
}

export const problemsOf = (error) => error.problems ?? [{ code: "page_error", message: error.message, loc: [] }];

const unreachable = () => Refusal.of("no_server", "The server did not answer. Is it still running?");

const credentials = () => (key ? { Authorization: `Bearer ${key}` } : {});

function settle(status, text) {
  const body = parseOr(text, undefined, true);
  if (status === 401) dispatchEvent(new Event("keyneeded"));
  if (status < 300 && body !== undefined) return body;
  if (body?.errors?.length) throw new Refusal(body.errors);
  throw Refusal.of("no_server", `The server answered ${status}, with something that is not Fencepost's.`);
}

export async function send(method, path, body, signal) {
  let response, text;
  try {
    response = await fetch(address(path), { method, body, signal, headers: credentials() });
    text = await response.text();
  } catch (error) {
    throw signal?.aborted ? error : unreachable();
  }
  return settle(response.status, text);
}

export const get = (path) => send("GET", path);

function bodyOf(request, files) {
  if (!files.size) return JSON.stringify(request);
  const form = new FormData();
  form.append("request", JSON.stringify(request));
  for (const [name, file] of files) form.append(name, file, name);
  return form;
}

export const post = (path, request, files = new Map(), signal) => send("POST", path, bodyOf(request, files), signal);

/** Like `post`, for a route that tells of its progress in lines of JSON. */
export async function postWatching(path, request, files, signal, onProgress) {
  const lost = (error) => Promise.reject(signal.aborted ? error : unreachable());
  const headers = { ...credentials(), Accept: "application/x-ndjson" };
  const options = { method: "POST", body: bodyOf(request, files), signal, headers };
  const response = await fetch(address(path), options).catch(lost);
  if (!response.ok) return settle(response.status, await response.text().catch(lost));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let last = {};
  for (let rest = "", piece; !(piece = await reader.read().catch(lost)).done;) {
    const lines = piece.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if ((last = parseOr(line, {})).progress) onProgress(last.progress);
  }
  if (last.reply) return last.reply;
  throw last.error ? new Refusal(last.error.errors) : unreachable();
}

/** `fetch` cannot tell how much it has sent. */
export async function upload(path, file, { headers, onProgress, signal }) {
  const request = new XMLHttpRequest();
  await new Promise((resolve, reject) => {
    request.open("PUT", address(path));
    for (const header of Object.entries({ ...headers, ...credentials() })) request.setRequestHeader(...header);
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onload = resolve;
    request.onerror = () => reject(unreachable());
    request.onabort = () => reject(Refusal.of("cancelled", "The upload was cancelled."));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
  return settle(request.status, request.responseText);
}

/** Rejects as soon as `signal` is aborted, though what is awaited goes on. */
export function unlessAborted(promise, signal) {
  const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  return Promise.race([promise, aborted]);
}

/** Whether the server never judged the request, so that these say nothing of it. */
export const isUnjudged = (problems) => problems.length > 0 && UNJUDGED.includes(problems[0].code);

/** Hands only the newest call's outcome to `show(reply, problems)`, so that a slow answer cannot undo a later one. */
export function newest(show) {
  let latest;
  return async (promise) => {
    latest = promise;
    const outcome = await promise.then(
      (reply) => [reply, []],
      (error) => [null, problemsOf(error)],
    );
    if (promise === latest) show(...outcome);
  };
}
