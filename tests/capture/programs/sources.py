"""Each function builds a kernel in one way, and launches it. It writes its files into the working directory."""

from pathlib import Path

import pyopencl as cl
from host import build, context, ints, launch, run, show


def _write(name, text):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def _compiled(source, *options, **headers):
    given = [(f"{name}.h", cl.Program(context, text)) for name, text in headers.items()]
    return cl.Program(context, source).compile(list(options), headers=given)


def _launch(program, name):
    launch(program, name, 1, x := ints([1, 2]))
    show(name, x)


def included():
    _write("include/outer.h", '#include "inner.h"\n')
    _write("include/inner.h", "\nint beyond(global int *x) { return x[2]; }\n")
    source = "#define NAME <outer.h>\n#include NAME\nkernel void included(global int *x) { x[0] = beyond(x); }"
    _launch(build(source, "-I", str(Path("include").absolute())), "included")


def header_deleted():
    header = _write("gone/value.h", "#define VALUE 5\n")
    program = build('#include "value.h"\nkernel void deleted(global int *x) { x[0] = VALUE; }', "-Igone")
    header.unlink()
    _launch(program, "deleted")


def computed_header_changed():
    header = _write("changed/value.h", "#define VALUE 6\n")
    source = '#define NAME "value.h"\n#include NAME\nkernel void changed(global int *x) { x[0] = VALUE; }'
    program = build(source, "-Ichanged")
    header.write_text("#define VALUE 7\n")
    _launch(program, "changed")


def racing_in_a_file():
    text = "kernel void racing(global int *x) {\n    x[get_global_id(0)] = 1;\n    x[0] += x[1];\n}\n"
    launch(build("\n\n\n" + _write("kernels/racing.cl", text).read_text()), "racing", 2, ints([1, 2]))


def from_a_file():
    text = "// A file.\nkernel void from_a_file(global int *x) {\n    x[AT] = 3;\n}\n"
    _launch(build("#define AT 2\n" + _write("kernels/file.cl", text).read_text()), "from_a_file")


def generated():
    _launch(build(f"kernel void generated(global int *x) {{ x[{1 + 1}] = 3; }}"), "generated")


def assembly():
    _launch(build('kernel void assembly(global int *x) { __asm__ volatile(""); x[0] = 8; }'), "assembly")


def unknown_option():
    """Drivers share no option that the checker lacks, but they do allow a dollar in a macro's name."""
    _launch(build("kernel void unknown_option(global int *x) { x[0] = 9; }", "-DUS$=1"), "unknown_option")


def program_scope():
    source = "global int total = 3; kernel void program_scope(global int *x) { x[0] = ++total; }"
    program = build(source, "-cl-std=CL3.0")
    launch(program, "program_scope", 1, ints([0]))
    _launch(program, "program_scope")


def linked():
    helper = _compiled("int pick(global int *x) { return x[AT]; }", "-DAT=2")
    source = '#include "pick.h"\nkernel void linked(global int *x) { x[AT] = pick(x) + 4; }'
    main = _compiled(source, "-DAT=1", pick="int pick(global int *x);\n")
    _launch(cl.link_program(context, [main, helper]), "linked")


def conflicting_macros():
    helper = _compiled("#define N 10\nint ten(void) { return N; }")
    source = "#ifndef N\n#define N 1\n#endif\nint ten(void);\nkernel void macros(global int *x) { x[0] = ten() + N; }"
    _launch(cl.link_program(context, [helper, _compiled(source)]), "macros")


def conflicting_statics():
    helper = _compiled("static int own(void) { return 20; }\nint twenty(void) { return own(); }")
    source = "static int own(void) { return 2; }\nint twenty(void);\n"
    source += "kernel void statics(global int *x) { x[0] = twenty() + own(); }"
    _launch(cl.link_program(context, [helper, _compiled(source)]), "statics")


run(globals())
