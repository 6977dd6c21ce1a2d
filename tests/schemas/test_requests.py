import pytest

from kernels.registry import OPS
from schemas.base import parse
from schemas.build_options import read_options
from schemas.errors import Refusal
from schemas.kernel import KernelRequest

GEMM = {"a": {"shape": [2, 2]}, "b": {"shape": [2, 2]}}
KERNEL = {"source": "", "global_size": [1]}


def problems(model, body):
    with pytest.raises(Refusal) as caught:
        parse(model, body)
    return caught.value.problems


@pytest.mark.parametrize(
    ("change", "loc", "nearest"),
    [
        ({"transpose_A": True}, ("transpose_A",), "transpose_a"),
        ({"a": {"shap": [1]}}, ("a", "shap"), "shape"),
        ({"a": {"shape": [1], "fill": {"kind": "random", "sed": 1}}}, ("a", "fill", "sed"), "seed"),
        ({"post_ops": [{"op": "add", "args": {}}]}, ("post_ops", 0, "args"), "arg"),
        ({"post_ops": [{"op": "ad"}]}, ("post_ops", 0, "op"), "add"),
        ({"a": {"shape": [1], "fill": {"kind": "arrange"}}}, ("a", "fill", "kind"), "arange"),
    ],
)
def test_an_unknown_key_or_kind_names_the_nearest(change, loc, nearest):
    (problem,) = problems(OPS["gemm"].request, GEMM | change)
    assert (problem.code, problem.loc) == ("invalid_request", loc)
    assert f"did you mean {nearest!r}?" in problem.message


def test_a_post_op_with_no_op_names_the_missing_key():
    (problem,) = problems(OPS["gemm"].request, GEMM | {"post_ops": [{"function": "relu"}]})
    assert problem.message == "post_ops[0].op: Field required"


def test_wrong_types_are_all_listed_and_never_coerced():
    found = problems(OPS["gemm"].request, {"a": [1], "alpha": "2", "transpose_a": 1, "repeat": 1.5})
    assert {problem.loc for problem in found} == {("a",), ("b",), ("alpha",), ("transpose_a",), ("repeat",)}


def test_allowed_options_are_split_between_the_preprocessor_and_the_compiler():
    options = read_options(["-DA", "-D", "B=1 + 2", "-DF(x)=x", "-UA", "-cl-std=CL2.0", "-cl-mad-enable"])
    assert options.directives == ("#define A 1", "#define B 1 + 2", "#define F(x) x", "#undef A")
    assert options.for_compiler == ["-cl-std=CL2.0", "-cl-mad-enable"]


@pytest.mark.parametrize(
    "option",
    [
        *("-Iinclude", "-include", "-Xclang", "-load", "@options.txt", "-o", "-cl-std=CLC++", "", "-D"),
        *("-cl-mad-enable -Xclang", "-DA=1 -DB=2", "-DA=1\n#include <x>", "-DA=1\\", "-DA=\0", "-D1A"),
    ],
)
def test_other_options_are_refused(option):
    (problem,) = problems(KernelRequest, KERNEL | {"options": [option]})
    assert (problem.code, problem.loc) == ("invalid_request", ("options",))
    assert repr(option) in problem.message


@pytest.mark.parametrize("name", ["/a.h", "../a.h", "a/./b.h", "", "source", 'a".h', "a\n.h"])
def test_a_header_must_have_a_plain_relative_name(name):
    assert "cannot name a header" in problems(KernelRequest, KERNEL | {"headers": {name: ""}})[0].message


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ({"data": [1]}, "needs a role"),
        ({"role": "input", "shape": [1]}, "no values"),
        ({"role": "output", "data": [1]}, "use inout"),
        ({"role": "output"}, "needs a shape"),
        ({"role": "input", "data": [1], "value": 1}, "cannot also have value"),
        ({"local_bytes": 4, "shape": [1]}, "cannot also have shape"),
        ({"value": 1, "shape": [1]}, "cannot also have shape"),
        ({"value": {"x": 1}, "dtype": "int32"}, "is a struct, since it has value, and cannot also have dtype"),
        ({"value": [[1]]}, "a number, a vector's flat list, or a struct's members"),
        ({"base64": "?"}, "cannot be decoded"),
    ],
)
def test_an_argument_must_be_one_kind_of_thing(argument, words):
    (problem,) = problems(KernelRequest, KERNEL | {"args": [{"name": "x", **argument}]})
    assert problem.loc == ("args", 0)
    assert words in problem.message


def test_two_arguments_of_one_name_are_a_mismatch():
    (problem,) = problems(KernelRequest, KERNEL | {"args": [{"name": "n", "value": 1}] * 2})
    assert problem.code == "argument_mismatch"
