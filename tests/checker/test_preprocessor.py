"""The preprocessor's traps, run on the device, and what may never get past it."""

import pytest

from app.checker import allow_list
from app.checker.dialect import Dialect
from app.checker.frontend import source as frontend
from app.checker.preprocessor.directives import Preprocessor
from schemas.errors import Refusal
from schemas.plan import Program

OUT = {"name": "out", "role": "output", "dtype": "int32", "shape": [1]}
DIALECT = Dialect("CL1.2", (), 64, ())


def kernel(body, above=""):
    return f"{above}\nkernel void k(global int *out) {{\n{body}\n}}\n"


def expand(text, **headers):
    return " ".join(token.text for token in Preprocessor({}, headers).run(text, "source"))


@pytest.mark.parametrize(
    ("above", "body", "expected"),
    [
        ("#define NEG(x) -x", "int v = 5; out[0] = -NEG(v);", 5),
        ("#define U 2", "#pragma unroll U\nfor (int i = 0; i < 4; i++) out[0] += i;", 6),
        ("#if -7%2==-1\n#define V 1\n#else\n#define V 2\n#endif", "out[0] = V;", 1),
        ("", "out[0] = 1; // \x85 out[0] = 2;", 1),
        ("", "out[0] = 1; // \u2028 out[0] = 2;", 1),
        ("", "out[0] = 1; // \\\nout[0] = 2;", 1),
        ("#if INT_MAX > 1 && defined M_PI_F && __OPENCL_C_VERSION__ == 120\n#define V 3\n#endif", "out[0] = V;", 3),
        ("%:define V(a) a<:0:>", "V(out) = 4;", 4),
        ("#define LINE __LINE__\n#line 70", "out[0] = LINE + sizeof __FILE__;", 71 + len("source") + 1),
    ],
)
def test_a_trap_gives_what_c_says(run_kernel, above, body, expected):
    outcome = run_kernel(kernel(body, above), OUT)
    assert (outcome.diagnostics.status, outcome.outputs["out"][0]) == ("clean", expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define U 4\n#pragma unroll U", "#pragma unroll 4"),
        ('#define P(x) _Pragma(#x)\nP(unroll 2) a _Pragma("GCC poison a") b', "#pragma unroll 2 a b"),
        ("#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)", "2 * 9 * g"),
        ("#define x x + y\n#define y x\nx y", "x + x x + y"),
        ("#define C(a,b,c) a##b##c\nC(1,,3) C(,,) C(,4,5) C(+,,=)", "13 45 +="),
        ('#define S(x) #x\nS( a  "b\\n"+\'"\' )', r'''"a \"b\\n\"+'\"'"'''),
        ("#define V(f, ...) g(f, ##__VA_ARGS__)\nV(1) V(1, 2, 3)", "g ( 1 ) g ( 1 , 2 , 3 )"),
        ("#define V(rest...) [rest]\nV() V(1, (2, 3))", "[ ] [ 1 , ( 2 , 3 ) ]"),
        ("#define F(x) <x>\nF + F\n(1)", "F + < 1 >"),
        ("#define F(x) x\nF(\n#if 0\na\n#else\nb\n#endif\n)", "b"),
        ("#if -1 < 0u\na\n#elif (0 && 1/0) || -7/2 == -3 && '\\n' == 10 && 010 == 8\nb\n#endif", "b"),
        ("#if 0\n#if ) it's\n#error no\n#endif\n#else\nyes\n#endif", "yes"),
        ('#define A 1\n#pragma push_macro("A")\n#undef A\nA\n#pragma pop_macro("A")\nA', "A 1"),
        ("??=define A 0x1e+1\nA a\\\r\nb /* \n */ __COUNTER__ __COUNTER__", "0x1e+1 ab 0 1"),
    ],
)
def test_expansion_follows_the_standard(text, expected):
    assert expand(text) == expected


def test_a_header_is_found_beside_the_one_that_includes_it():
    headers = {"lib/a.h": '#pragma once\n#include "b.h"\n#include <b.h>', "lib/b.h": "near", "b.h": "top"}
    assert expand('#define A "lib/a.h"\n#include A\n#include "lib/../lib/a.h"', **headers) == "near top"


def test_clk_macros_are_left_to_the_driver():
    tokens = frontend.read(Program(source=kernel("barrier(CLK_LOCAL_MEM_FENCE);")), DIALECT).tokens
    assert "CLK_LOCAL_MEM_FENCE" in [token.text for token in tokens]


def test_a_header_may_be_included_by_a_roundabout_path(run_kernel):
    headers = {"lib/a.h": '#pragma once\n#include "../b.h"\nconstant int a = 2;', "b.h": "constant int b = 3;"}
    above = '#include "./lib/a.h"\n#include <./lib/./a.h>\n#include "lib/a.h"'
    assert run_kernel(kernel("out[0] = a * b;", above), OUT, headers=headers).outputs["out"][0] == 6


def test_conditions_see_the_devices_own_extensions(run_kernel, service):
    names = ("cl_khr_fp16", "cl_khr_fp64", "cl_nv_pragma_unroll", "cl_amd_media_ops", "cl_intel_subgroups")
    body = "".join(f"#ifdef {name}\nout[0] |= {1 << bit};\n#endif\n" for bit, name in enumerate(names))
    seen = run_kernel(kernel(body), OUT).outputs["out"][0]
    offered = service.devices.pick(None).info.extensions
    assert [name for bit, name in enumerate(names) if seen >> bit & 1] == [name for name in names if name in offered]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_and_columns_are_the_callers_own(run_kernel, newline):
    lines = [
        "\ufeff#define TWO \\",
        "  2",
        "#line 500",
        "/* é\x0c\u2028",
        "*/ kernel void k(global int *out) {",
        "\t/* ü */ out[TWO] = 1; }",
    ]
    (finding,) = run_kernel(newline.join(lines), OUT).diagnostics.findings
    assert (finding.physical.line, finding.column, finding.source_line) == (6, 10, "/* ü */ out[TWO] = 1; }")
    assert finding.line == 502


@pytest.mark.parametrize("checks", ["off", "bounds"])
@pytest.mark.parametrize(
    "above",
    [
        '#include "{}"',
        "#include <{}>",
        '%:include "{}"',
        '??=include "{}"',
        '#inc\\\nlude "{}"',
        '#define HASH #\nHASH include "{}"',
        '#define SAME(x) x\nSAME(#) include "{}"',
        '#define NONE\nNONE %:include "{}"',
        '#define CAT(a, b) a##b\nCAT(%, :) include "{}"',
        '#include_next "{}"',
        '#import "{}"',
        '#embed "{}"',
        '#if __has_include("{}")\n#else\n#error absent\n#endif',
    ],
)
def test_no_file_of_the_server_can_be_reached(run_kernel, tmp_path, above, checks):
    planted = tmp_path / "planted.h"
    planted.write_text("constant int the_secret = 42;\n")
    with pytest.raises(Refusal) as refused:
        run_kernel(kernel("out[0] = 1;", above.format(planted)), OUT, checks=checks)
    assert refused.value.code == "build_failed"
    assert "the_secret" not in refused.value.body().model_dump_json()


@pytest.mark.parametrize(
    "text",
    [
        *('#include "a"', "int a;\n %: define a", 'a _Pragma("x")', "#pragma GCC dependency a"),
        *('"/*"\n#define a\n"*/"', "/* \n */ #define a", "a\r??=define a", "_Pra\\\ngma", "'\"' # '\"'", "a @"),
    ],
)
def test_the_final_text_is_screened_afresh(text):
    with pytest.raises(Refusal, match="would reach the driver"):
        allow_list.screen_text(text)


def test_what_comments_and_literals_hold_is_not_taken_for_a_directive():
    harmless = "/*\n#define a */ \"#\" '#' // _Pragma\n#pragma unroll 2\n"
    allow_list.screen_text(harmless)
    with pytest.raises(Refusal, match="'#' would reach the driver"):
        allow_list.screen_text(f"{harmless}a #")


def test_a_difference_from_clangs_preprocessor_never_passes_unseen(monkeypatch):
    program = Program(source=kernel("out[0] = V;", "#if -7 % 2 == -1\n#define V 1\n#else\n#define V 2\n#endif"))
    assert frontend.read(program, DIALECT).tokens
    monkeypatch.setattr("app.checker.preprocessor.conditions.holds", lambda tokens, at: False)
    with pytest.raises(Refusal, match="read this declaration differently"):
        frontend.read(program, DIALECT)


def test_an_expansion_without_end_is_refused():
    doubling = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(60))
    with pytest.raises(Refusal, match="expands to more than 10,000 tokens"):
        Preprocessor({}, {}, 10_000).run(f"{doubling}M60", "source")
    with pytest.raises(Refusal, match="nested more than 64 deep"):
        expand('#include "a"', a='#include "a"')


@pytest.mark.parametrize("checks", ["off", "bounds"])
@pytest.mark.parametrize(
    ("above", "body", "line", "cause"),
    [
        ("", "out[0] = missing;", 3, "undeclared identifier 'missing'"),
        ("#define BAD(x) x +", "\nout[0] = BAD(1);", 4, "expected expression"),
        ("#error too old", "", 1, "too old"),
        ("#if 1", "", 1, "no #endif"),
        ("#define F(a, b) a", "out[0] = F(1);", 3, "takes 2 arguments"),
        ("", "/* open", 3, "never closed"),
        ("", '__asm__("nop");', 3, "inline assembly"),
        ("#define CAT(a, b) a##b", 'CAT(__as, m)("nop");', 3, "inline assembly"),
        ("int getpid(void);", "out[0] = getpid();", 3, "never defined"),
        ("int getpid(void);", "out[0] = 0 ?: getpid();", 3, "never defined"),
        ("", "int getpid(void); out[0] = getpid();", 3, "never defined"),
        ("extern constant int environ[1];", "out[0] = environ[0];", 3, "never defined"),
        ("", "__builtin_trap();", 3, "not allowed"),
        ("void f(int *p) {}", "int x __attribute__((cleanup(f)));", 3, "attribute cleanup"),
        ("int f(int n) { return n ? f(n - 1) : 0; }", "out[0] = f(2);", 1, "recursion"),
        ("", "int __fp_c;", 3, "reserved"),
    ],
)
def test_a_source_that_may_not_be_built_is_refused_on_its_line(run_kernel, above, body, line, cause, checks):
    with pytest.raises(Refusal, match=cause) as refused:
        run_kernel(kernel(body, above), OUT, checks=checks)
    assert (refused.value.code, refused.value.problems[0].line) == ("build_failed", line)


def test_an_error_that_only_the_driver_sees_is_placed_on_the_callers_line(run_kernel):
    # The front end's clang knows _Countof; the drivers' are older.
    with pytest.raises(Refusal) as refused:
        run_kernel(kernel("\nout[0] = _Countof(int[2]);"), OUT)
    assert (refused.value.code, refused.value.problems[0].line) == ("build_failed", 4)
