// A request as a command or a program. Nothing in the request can become code, and the key is never written out.
import { spell } from "../core/json.js";

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

// JSON escapes the controls below the space. A terminal may act on these too, or show the text in another order.
const quoted = (value) =>
  JSON.stringify(value).replace(
    /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g,
    (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const pythonAtom = (value) =>
  value === null ? "None" : value === true ? "True" : value === false ? "False" : quoted(value);

/** `files` are plain names. No line of the JSON can be the here-document's end, since strings have no line breaks. */
export function asCurl({ url, request, files, keyed }) {
  const body = files.length
    ? [...files.map((name) => `-F ${shellWord(`${name}=@${name}`)}`), "-F 'request=<-'"]
    : ["--data-binary @-"];
  const words = [
    `curl -sS ${shellWord(url)}`,
    ...(keyed ? ['-H "Authorization: Bearer $FENCEPOST_API_KEY"'] : []),
    ...body,
  ];
  return `${words.join(" \\\n  ")} <<'JSON'\n${spell(request, quoted)}\nJSON\n`;
}

export function asPython({ url, request, files, keyed }) {
  const parts = files.map((name) => `${quoted(name)}: open(${quoted(name)}, "rb")`);
  const values = [
    quoted(url),
    ...(keyed ? ['headers={"Authorization": "Bearer " + os.environ["FENCEPOST_API_KEY"]}'] : []),
    ...(files.length ? ['data={"request": json.dumps(request)}', `files={${parts.join(", ")}}`] : ["json=request"]),
    "timeout=None",
  ];
  return [
    `import json\n${keyed ? "import os\n" : ""}\nimport httpx\n`,
    `request = ${spell(request, pythonAtom)}\n`,
    `reply = httpx.post(\n${values.map((value) => `    ${value},\n`).join("")})`,
    "print(json.dumps(reply.json(), indent=2))\n",
  ].join("\n");
}
