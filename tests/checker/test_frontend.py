"""What the front end makes of OpenCL C."""

import pytest

from app.checker import compile
from app.checker.ast import Kind
from app.checker.dialect import Dialect
from app.checker.frontend import extensions
from schemas.build_options import Options, read_options
from schemas.errors import Refusal
from schemas.plan import Program


def dialect(*features, standard="CL1.2"):
    version = standard[2] + standard[4] + "0"
    macros = [("__OPENCL_C_VERSION__", version), ("__IMAGE_SUPPORT__", "1"), *((name, "1") for name in features)]
    return Dialect(standard, (), 64, tuple(macros))


def read(source, *features, standard="CL1.2", **program):
    return compile.parse(Program(source=source, **program), None, dialect(*features, standard=standard)).unit


def kernel(body, above=""):
    return f"{above}\nkernel void k(global int *out) {{\n{body}\n}}\n"


def text(unit, node):
    return " ".join(token.text for token in unit.tokens[node.first : node.last + 1])


def calls(unit, name):
    return [node for node in unit.kernel.body.walk() if node.kind is Kind.CALL and node.word == name]


SAMPLERS = """typedef sampler_t alias;
const sampler_t outer = CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
constant alias hidden = (CLK_ADDRESS_CLAMP);
kernel void k(read_only image2d_t im, sampler_t given) {{
    constant sampler_t hidden = CLK_ADDRESS_REPEAT;
    const sampler_t copy = outer;
    read_imagef((im), {}, (int2)(0));
}}"""


@pytest.mark.parametrize(
    ("written", "line"), [("outer", 2), ("( ( outer ) )", 2), ("given", 4), ("hidden", 5), ("copy", 6), ("( copy )", 6)]
)
def test_a_sampler_variable_is_a_variable_where_it_is_used(written, line):
    unit = read(SAMPLERS.format(written))
    argument = calls(unit, "read_imagef")[0].children[1]
    variable = argument.written.bare.variable
    assert (unit.obstacle, text(unit, argument), variable.type.is_sampler) == (None, written, True)
    assert (unit.tokens[variable.token].text, unit.tokens[variable.token].at.line) == (written.strip("( )"), line)


@pytest.mark.parametrize("written", ["CLK_FILTER_NEAREST", "( CLK_ADDRESS_NONE | CLK_FILTER_NEAREST )"])
def test_a_sampler_written_in_place_is_an_implied_cast(written):
    unit = read(SAMPLERS.format(written))
    cast = calls(unit, "read_imagef")[0].children[1]
    assert (unit.obstacle, cast.kind, cast.word, cast.type.is_sampler) == (None, Kind.CAST, "", True)
    assert (cast.children[0].type.form, text(unit, cast.children[0])) == ("integer", written)


def test_an_image_keeps_its_access_through_a_typedef():
    unit = read("typedef write_only image2d_t target; kernel void k(target a, image3d_t b) {}")
    types = [(parameter.type.is_image, parameter.type.name) for parameter in unit.kernel.parameters]
    assert types == [(True, "__write_only image2d_t"), (True, "__read_only image3d_t")]


NEEDS = [
    ("cl_khr_fp64", "double4 x = 1;"),
    ("cl_khr_fp64", "double x = 1;"),
    ("cl_khr_subgroups", "out[0] = sub_group_reduce_add(1);"),
    ("cl_khr_subgroups", "out[0] = get_sub_group_local_id();"),
    ("cl_khr_subgroup_shuffle_relative", "out[0] = sub_group_shuffle_up(1, 1);"),
    ("cl_khr_subgroup_ballot", "out[0] = sub_group_ballot(1).x;"),
    ("cl_intel_subgroups", "out[0] = intel_sub_group_shuffle(1, 0);"),
    ("cl_amd_media_ops", "out[0] = amd_bitalign(1u, 2u, 3u);"),
    ("cl_amd_media_ops2", "out[0] = amd_bfe(1u, 2u, 3u);"),
    ("cl_arm_integer_dot_product_int8", "out[0] = arm_dot((char4)1, (char4)2);"),
    ("cl_khr_int64_base_atomics", "atom_add((global long *)out, 1L);"),
    ("cl_khr_int64_extended_atomics", "atom_max((global long *)out, 1L);"),
    ("__opencl_c_generic_address_space", "int *p = out;"),
    ("__opencl_c_generic_address_space", "generic int *p;"),
    ("__opencl_c_work_group_collective_functions", "out[0] = work_group_any(1);"),
    ("__opencl_c_program_scope_global_variables", "static global int count;"),
]


@pytest.mark.parametrize(("extension", "body"), NEEDS)
def test_what_needs_an_extension_is_read_with_it_and_refused_by_name_without(extension, body):
    assert read(kernel(body), extension, standard="CL3.0").obstacle is None
    with pytest.raises(Refusal, match=f"needs {extension}, which this device lacks") as refused:
        read(kernel(body), standard="CL3.0")
    assert (refused.value.code, refused.value.problems[0].line) == ("build_failed", 3)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("kernel void k(read_only pipe int p) {}", "__opencl_c_pipes, which this device lacks under -cl-std=CL1.2"),
        (kernel("int (^f)(void) = ^{ return 1; };"), "__opencl_c_device_enqueue, which this device lacks"),
        (kernel("local atomic_int a;"), "atomic_int needs -cl-std=CL2.0 or -cl-std=CL3.0"),
        ("kernel void k(write_only image3d_t a) {}", "cl_khr_3d_image_writes, which this device lacks"),
        (kernel("acme_spin();", "#pragma OPENCL EXTENSION cl_acme : enable"), "enables cl_acme, which this device"),
    ],
)
def test_an_error_says_what_the_device_or_the_standard_lacks(source, advice):
    with pytest.raises(Refusal) as refused:
        read(source)
    assert advice in refused.value.body().model_dump_json()


def test_an_unrelated_error_blames_no_extension():
    with pytest.raises(Refusal, match="expected expression") as refused:
        read(kernel("half2 h; out[0] = ;", "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"))
    assert "lacks" not in refused.value.body().model_dump_json()


@pytest.mark.parametrize(
    ("above", "body", "word"),
    [
        ("", "half h = out[0];", "half"),
        ("", "out[0] = fabs(convert_half4(vload4(0, out))).x;", "convert_half4"),
        ("", "out[0] = 1.5h;", "1.5h"),
        ("", "out[0] = vload_half(0, (global half const *)out);", None),
        ("int amd_bfe(int a) { return a; }", "int pipe = 1; out[0] = amd_bfe(pipe);", None),
    ],
)
def test_the_advice_for_a_drivers_error_names_only_what_is_used(above, body, word):
    tokens = read(kernel(body, above)).tokens
    expected = f"; {word} needs cl_khr_fp16, which this device lacks" if word else ""
    assert extensions.advice(tokens, dialect()) == expected
    assert extensions.advice(tokens, dialect("cl_khr_fp16")) == ""


def test_enabling_a_missing_extension_that_is_not_needed_still_builds(run_kernel):
    pragmas = "".join(f"#pragma OPENCL EXTENSION {name} : enable\n" for name in ("cl_khr_fp16", "cl_amd_printf"))
    out = {"name": "out", "role": "output", "dtype": "int32", "shape": [1]}
    outcome = run_kernel(kernel("out[0] = 7;", pragmas), out, options=["-Werror"])
    assert (outcome.diagnostics.status, outcome.outputs["out"][0]) == ("clean", 7)


def test_a_feature_that_the_standard_cannot_express_spoils_no_other_built_in():
    source = "kernel void k(image2d_t a) { amd_bitalign(get_image_width(a), 2u, 3u); }"
    assert calls(read(source, "cl_amd_media_ops", "__opencl_c_read_write_images"), "get_image_width")


def test_declaring_a_vendors_built_ins_changes_no_macro():
    tested = ("cl_khr_fp16", "cl_khr_depth_images", "__conv", "__opencl_c_named_address_space_builtins")
    body = "".join(f"#ifdef {name}\nout[{i}] = 1;\n#endif\n" for i, name in enumerate(tested))
    unit = read(kernel(f"{body}intel_sub_group_shuffle(1, 0);"), "cl_intel_subgroups", "__opencl_c_images")
    assert [text(unit, node) for node in unit.kernel.body.walk() if node.kind is Kind.ASSIGN] == ["out [ 3 ] = 1"]


def test_a_difference_from_clangs_preprocessor_is_seen_in_half_arithmetic(monkeypatch):
    monkeypatch.setattr("app.checker.preprocessor.conditions.holds", lambda tokens, at: False)
    with pytest.raises(Refusal, match="read this declaration differently"):
        read(kernel("half4 h = convert_half4((int4)(V));", "#if 1\n#define V 1\n#else\n#define V 2\n#endif"))


@pytest.mark.parametrize(
    ("above", "body", "call"),
    [
        ("", "int *p = out; *to_global(p) = 1;", "to_global"),
        ("", "atomic_fetch_add((global atomic_int *)out, 1);", "atomic_fetch_add"),
        ("global atomic_int n = ATOMIC_VAR_INIT(1);", "out[0] = atomic_load(&n);", "atomic_load"),
        ("", "out[0] = work_group_scan_inclusive_add(1);", "work_group_scan_inclusive_add"),
        ("", "int v; vstore2(vload2(0, out), 0, &v);", "vstore2"),
    ],
)
def test_opencl_c_2_is_read_though_the_driver_has_no_macros_for_its_features(above, body, call):
    unit = read(kernel(body, above), standard="CL2.0")
    assert (unit.obstacle, len(calls(unit, call))) == (None, 1)


def test_a_pipe_is_read_as_a_call_of_a_built_in():
    unit = read("kernel void k(read_only pipe int p, global int *out) { read_pipe(p, out); }", standard="CL2.0")
    assert [argument.type.form for argument in calls(unit, "read_pipe")[0].children] == ["opaque", "pointer"]


@pytest.mark.parametrize(
    ("above", "body"),
    [
        ("", "int (^f)(int) = ^(int i) { return helper(i); }; out[0] = f(1);"),
        ("int (^const f)(int) = ^(int i) { return helper(i); };", "out[0] = f(1);"),
        ("", "enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(1), ^{ helper(1); });"),
    ],
)
def test_a_block_is_an_obstacle_and_what_it_calls_is_still_reached(above, body):
    unit = read(kernel(body, f"int helper(int i) {{ return i; }} {above}"), standard="CL2.0")
    assert unit.obstacle is not None
    assert [function.name for function in unit.reached] == ["helper", "k"]


@pytest.mark.parametrize("feature", ["cl_khr_fp64", "__opencl_c_fp64"])
def test_either_name_for_doubles_is_enough(feature):
    unit = read(kernel("out[0] = sin((double2)(1)).x;"), feature, standard="CL3.0")
    assert calls(unit, "sin")[0].type.name == "double2"


def test_options_that_change_no_meaning_are_accepted_and_reach_no_driver():
    harmless = ["-Werror", "-Wno-unused", "-g", "-O2", "-cl-strict-aliasing", "-cl-uniform-work-group-size"]
    assert read_options([*harmless, "-cl-no-subgroup-ifp", "-cl-nv-maxrregcount=64"]) == Options(uniform_groups=True)


@pytest.mark.parametrize("option", ["-DA=1 -D B", "-DA=1 -Werror"])
def test_an_option_is_not_taken_for_part_of_a_macro(option):
    with pytest.raises(ValueError, match="holds several options"):
        read_options([option])
