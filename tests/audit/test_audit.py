"""The audit must catch every check that is dropped, and every one that is of some other access."""

import re
from functools import cache

import pytest

from app.checker import compile
from app.checker.instrument.program import KERNEL_ATTRIBUTES
from app.checker.options import CheckOptions
from schemas.plan import Program
from tests.audit import rules, sent

# Every index is computed, so that no check here is one that could be spared.
KERNELS = {
    "pointers": """
        int fetch(global const int from[], int at) { return at[from]; }
        kernel void k(global int *g, constant short *c, local float *l, int n) {
            global int *kept[2] = {g, g + 1};
            g[n] += fetch(g, n) + *(c + n) + as_int(l[n]);
            kept[n][n]++;
            for (*l = 0; *l < n; ) return;
        }""",
    "arrays and structs": """
        typedef struct { char tag; int parts[3]; } Record;
        constant int table[2] = {1, 2};
        kernel void k(global Record *g, int n) {
            local int tile[4][5], one;
            Record own = g[n];
            tile[n][n + 1] = own.parts[n] + g->parts[n] + table[n] + "text"[n];
            one = n;
            g[1] = own;
        }""",
    "vectors": """
        kernel void k(global float4 *v, global float *f, global half *h, int n) {
            v[n].zy = v->lo + v[1][n];
            v[2].wx[n] = vload_half(n, h);
            vstore3(vload3(n, f), n, f + 1);
            vstorea_half3(fract(v->xyz, (global float3 *)f), n, h);
        }""",
    "atomics and copies": """
        kernel void k(global int *g, local int *l, int n) {
            local int bins[4][4];
            atomic_add(g + n, atomic_inc(&bins[n][n + 1]));
            event_t e = async_work_group_strided_copy(l, g, n, 2, 0);
            wait_group_events(1, &e);
        }""",
    "predicated": """
        kernel void k(global int *g) {
            for (int i = 0; i < g[get_local_id(0)]; i++) { int x = g[i]; barrier(CLK_GLOBAL_MEM_FENCE); g[x] = i; }
        }""",
    "images": """
        kernel void k(read_only image2d_t in, read_only image3d_t deep, write_only image2d_t out, sampler_t s, int n,
                      write_only image1d_buffer_t row, read_only image1d_array_t rows) {
            write_imagef(out, (int2)(n), read_imagef(in, s, (float2)(n)) + read_imagef(deep, (int4)(n)));
            write_imagef(row, n, read_imagef(rows, (int2)(n)));
        }""",
}
_CHECKS = "admit|allows|allows_copy|touch|reads_pixel|samples|writes_pixel"
_COMPARISON = r"\(\(ulong\)(__fp_i\d+) < (\d+)\)(?! \?)"
# For a check, the position of an argument and what to put there.
_WRONG_ARGUMENTS = {
    "admit": [*((position, "{} + 1") for position in range(2, 11)), (11, "{} - 1"), (12, "0"), (13, "0")],
    "allows": [(0, "__fp_anything()"), (1, "{} + 1"), (2, "{} - 1"), (3, "0"), (4, "0")],
    "allows_copy": [(2, "__fp_anything()"), (3, "{} + 1"), (4, "{} - 1"), (5, "{} - 1"), (6, "{} - 1"), (7, "0")],
    "touch": [(2, "0"), (3, "{} + 1"), (4, "{} - 1")],
    **{name: [(3, "(int4)(9)"), (4, "{}.yxzw")] for name in ("reads_pixel", "samples", "writes_pixel")},
}


@pytest.fixture(scope="module")
def dialect(service, auditor):
    device = service.devices.pick(None).info
    return auditor.process(device).submit(sent.dialect, device.index, ()).result()


def split(checked):
    """The final text, split where the run-time library ends."""
    program = checked.instrumented.text.replace(KERNEL_ATTRIBUTES, "")
    library, program, _ = checked.text(compile.Variant.FIRST).rpartition(program)
    assert program
    return library, program


@cache
def rewritten(source, dialect, full):
    parsed = compile.parse(Program(source=source), None, dialect)
    return split(compile.check(parsed, CheckOptions("full" if full else "bounds")))


def audit(text, dialect, full, excused=rules.NOTHING):
    return rules.violations(text, dialect.standard, dict(dialect.macros), full, excused)


def calls(text, names=_CHECKS):
    """Each check's name, its arguments, and the text on either side of it."""
    for match in re.finditer(rf"__fp_({names})\(", text):
        arguments, depth, end = [""], 1, match.end()
        while depth := depth + (text[end] == "(") - (text[end] == ")"):
            if text[end] == "," and depth == 1:
                arguments.append("")
            else:
                arguments[-1] += text[end]
            end += 1
        yield match[1], [each.strip() for each in arguments], text[: match.start()], text[end + 1 :]


def substitutions(pattern, replacement, text):
    for match in re.finditer(pattern, text):
        yield text[: match.start()] + match.expand(replacement) + text[match.end() :]


def dropped(text):
    yield from (f"{before}1{after}" for _, _, before, after in calls(text))
    yield from substitutions(_COMPARISON, "1", text)


def miscalled(text, wrong_arguments):
    for name, arguments, before, after in calls(text, "|".join(wrong_arguments)):
        for position, wrong in wrong_arguments[name]:
            changed = [*arguments[:position], wrong.format(arguments[position]), *arguments[position + 1 :]]
            is_idle = changed == arguments or (name == "admit" and position == 10 and arguments[9] == "0")
            yield from [f"{before}__fp_{name}({', '.join(changed)}){after}"] * (not is_idle)


def mismatched(text):
    yield from miscalled(text, _WRONG_ARGUMENTS)
    for wrong in (r"((ulong)\1 < \2 + 1)", r"(\1 < \2)", r"((uint)\1 < \2ul)", r"((ulong)\1 / 2 < \2)"):
        yield from substitutions(_COMPARISON, wrong, text)


def bypassed(text):
    yield from substitutions(r"if \((?=__builtin_expect)", "if (__fp_c->zero || ", text)
    yield from substitutions(r"(__fp_p\d+)\[(__fp_i\d+)\]", r"\1[\2 + 1]", text)
    yield from substitutions(r"\) \{ (__fp_v\d+ = (__fp_p\d+)\[)", r") { \2++; \1", text)
    yield from substitutions(r"\) \{ (__fp_v\d+ = __fp_p\d+\[)", r") { landing: \1", text)


def survivors(source, mutations, dialect, full):
    """A mutant that does not even parse has not been caught."""
    library, program = rewritten(source, dialect, full)
    assert audit(library + program, dialect, full) == []
    mutants = list(mutations(program))
    assert mutants
    return [each for each in mutants if not any(" lacks " in found for found in audit(library + each, dialect, full))]


@pytest.mark.parametrize("full", [False, True], ids=["bounds", "full"])
@pytest.mark.parametrize("name", KERNELS)
def test_every_dropped_check_is_caught(dialect, name, full):
    assert survivors(KERNELS[name], dropped, dialect, full) == []


@pytest.mark.parametrize("full", [False, True], ids=["bounds", "full"])
@pytest.mark.parametrize("name", KERNELS)
def test_every_check_of_another_access_is_caught(dialect, name, full):
    assert survivors(KERNELS[name], mismatched, dialect, full) == []


def test_an_access_that_gets_around_its_check_is_caught(dialect):
    assert survivors(KERNELS["pointers"], bypassed, dialect, full=False) == []


@pytest.mark.parametrize(
    "statement",
    [
        "n = as_int(f[0]);",
        "n = sizeof(int) + (int){*g};",
        "int2 pair = (int2)(n, *g);",
        "struct { int a; } s = {.a = *g};",
        "switch (*g) {}",
        "n = v->x;",
        "n = (int4)(1)[n];",
        "n = own[2];",
        "n = *(own + 1);",
        "n = *(int *)(size_t)n;",
        "n = *(long *)&n;",
        "sincos(1.f, f);",
        "async_work_group_copy(l, g, 1, 0);",
        "n = *g ?: 1;",
    ],
)
def test_an_access_with_no_check_is_seen_wherever_it_stands(dialect, statement):
    head = "kernel void k(global int *g, global float *f, global int4 *v, local int *l, int n) { int own[2] = {1, 2};"
    assert audit(f"{head} n = own[1] + sizeof *g + (&g[n] - g); }}", dialect, full=False) == []
    assert " lacks " in audit(f"{head} {statement} }}", dialect, full=False)[0]


def test_an_excuse_covers_only_what_it_names(dialect):
    text = "kernel void k(global float *f) { sincos(1.f, f); fract(1.f, f); }"
    (found,) = audit(text, dialect, False, rules.Excused(built_ins=frozenset(["sincos"])))
    assert "fract" in found


def test_a_kernel_that_a_test_sends_is_audited(run_kernel, auditor, monkeypatch):
    """The checker leaves `?:` unchecked and says so. If it kept quiet, the test that sent the kernel would fail."""
    source = "kernel void k(global int *y) { *y = *y ?: 1; }"
    y = {"name": "y", "role": "inout", "dtype": "int32", "data": [0]}
    assert (run_kernel(source, y).diagnostics.status, auditor.violations()) == ("incomplete", [])
    submit = auditor.submit
    monkeypatch.setattr(
        auditor,
        "submit",
        lambda device, job, report: submit(device, job, report.model_copy(update={"not_checked": []})),
    )
    run_kernel(source, y)
    assert "lacks a check" in auditor.violations()[0]
