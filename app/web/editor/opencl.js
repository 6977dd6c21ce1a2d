import { StreamLanguage, clike } from "../vendor/codemirror.js";

const words = (list) => Object.fromEntries(list.map((word) => [word, true]));
const QUALIFIERS = "kernel global local constant private generic read_only write_only read_write".split(" ");
const BLOCKS = "case do else for if switch while struct enum union".split(" ");
const OTHERS = "break const continue default extern goto inline restrict return sizeof static typedef volatile".split(
  " ",
);
const SCALARS = "char uchar short ushort int uint long ulong half float double".split(" ");
const TYPES =
  "void bool signed unsigned size_t ptrdiff_t intptr_t uintptr_t event_t sampler_t image2d_t image3d_t".split(" ");

function directive(stream, state) {
  return state.startOfLine && stream.match(/\s*\w+/) ? "meta" : false;
}

export const opencl = StreamLanguage.define(
  clike({
    name: "opencl",
    keywords: words([...QUALIFIERS.flatMap((word) => [word, `__${word}`]), ...BLOCKS, ...OTHERS, "__attribute__"]),
    blockKeywords: words(BLOCKS),
    types: words([...SCALARS.flatMap((type) => ["", 2, 3, 4, 8, 16].map((lanes) => type + lanes)), ...TYPES]),
    atoms: words(["true", "false", "NULL", "NAN", "INFINITY", "CLK_LOCAL_MEM_FENCE", "CLK_GLOBAL_MEM_FENCE"]),
    hooks: { "#": directive },
  }),
);
