"""What the front end makes of OpenCL C, with no device."""

import pytest

from app.checker import prepare
from app.checker.dialect import Dialect
from app.checker.syntax import Kind
from kernels.plan import Program


def dialect(*features, standard="CL1.2"):
    version = standard[2] + standard[4] + "0"
    macros = [("__OPENCL_C_VERSION__", version), ("__IMAGE_SUPPORT__", "1"), *((name, "1") for name in features)]
    return Dialect(standard, (), 64, tuple(macros))


def read(source, *features, standard="CL1.2", **program):
    return prepare.parse(Program(source=source, **program), None, dialect(*features, standard=standard)).unit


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
