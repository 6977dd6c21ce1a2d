// Rebuilds app/web/vendor/. In this folder: npm install && npm run build
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const VENDOR = "../../app/web/vendor";
const read = (path) => readFileSync(path, "utf8");

const { metafile } = await build({
  entryPoints: ["entry.js"],
  outfile: `${VENDOR}/codemirror.js`,
  banner: { js: "// CodeMirror 6, built by scripts/editor. Versions and licences are in LICENSES.txt." },
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  metafile: true,
});

const pinned = JSON.parse(read("package.json")).dependencies;
const bundled = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licences = [...new Set(bundled)].sort().map((folder) => {
  const { name, version } = JSON.parse(read(`${folder}/package.json`));
  // There is no lock file, so package.json must also name what its packages depend on.
  if (pinned[name] !== version) throw new Error(`package.json does not pin ${name} at ${version}`);
  return `== ${name} ${version}\n\n${read(`${folder}/LICENSE`).trim()}\n`;
});
writeFileSync(`${VENDOR}/LICENSES.txt`, licences.join("\n"));
