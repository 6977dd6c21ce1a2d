"""A node means the same inside a product as it does alone."""

import numpy as np
import pytest

from tests.models.building import model, node
from tests.models.single import assert_same, awkward, cases

CONSTANTS = {
    name: np.float32(each) for name, each in {"zero": 0, "three": 3, "six": 6, "eight": 8, "huge": 3e38}.items()
}
CONSTANTS |= {"one": np.ones((1, 1), "float32"), "deep": np.ones((1, 1, 1), "float32")}
PLAIN = ("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Gelu")
FUSED = {
    **{op: node(op, "h", "y") for op in PLAIN},
    **{op: node(op, "h", "y", alpha=1.5) for op in ("LeakyRelu", "Elu", "Swish")},
    **{op: node(op, "h three", "y") for op in ("Add", "Sum", "Mul", "PRelu")},
    "Div": node("Div", "h eight", "y"),
    "Clip": node("Clip", "h zero six", "y"),
    "Clip above": node("Clip", "h - six", "y"),
    "Clip crossed": node("Clip", "h six three", "y"),
}
APART = {
    "Div with no exact reciprocal": node("Div", "h three", "y"),
    "Div by zero": node("Div", "h zero", "y"),
    "Div by a huge number": node("Div", "h huge", "y"),
    "Div that adds an axis": node("Div", "h deep", "y"),
    "Div of a constant": node("Div", "three h", "y"),
    "Gelu by tanh": node("Gelu", "h", "y", approximate="tanh"),
}


@pytest.mark.parametrize("name", cases(["Clip above", "Clip crossed", "Div", "Div by zero"], FUSED | APART))
def test_fusing_a_node_does_not_change_its_result(load, infer, name):
    inputs, nodes = {"x": awkward("float32")[:, None]}, [node("MatMul", "x one", "h"), (FUSED | APART)[name]]
    # A product that is itself an output takes nothing on.
    fused, apart = (
        infer(load(model(nodes, inputs, outputs, CONSTANTS, opset=24)), inputs, profile=True)
        for outputs in ("y", "y h")
    )
    assert (len(fused.profile), len(apart.profile)) == (1 if name in FUSED else 2, 2)
    assert_same(fused.outputs["y"], apart.outputs["y"])


def test_whole_quotients_of_a_product_are_exact(matches_runtime):
    inputs = {"x": np.arange(41, 41 * 65, 41, dtype=np.float32)[:, None]}
    nodes = [node("Gemm", "x one", "h"), node("Div", "h prime", "q"), node("Floor", "q", "y")]
    outcome = matches_runtime(
        model(nodes, inputs, constants={"one": CONSTANTS["one"], "prime": np.float32(41)}), inputs
    )
    assert outcome.outputs["y"].ravel().tolist() == list(range(1, 65))
