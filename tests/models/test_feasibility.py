"""An upload is refused if one of its nodes can run at no shape, and only then. None of this needs a device."""

import numpy as np
import pytest

from app.models.model import Model
from schemas.errors import Refusal
from tests.models.building import model, node

INPUTS = {"x": ("float32", ["n", 3, "h", "w"]), "rows": ("float32", ["n", 4]), "shape": ("int64", [2])}
CONSTANTS = {
    "w": np.ones((2, 5, 1, 1), "float32"),
    "fitting": np.ones((2, 3, 1, 1), "float32"),
    "five": np.ones(5, "float32"),
    "tall": np.ones((77, 4), "float32"),
    "odd": np.array([1009, 4]),
    "yes": np.array(True),
}
WRONG_CHANNELS = node("Conv", "x w", "y", "conv")


@pytest.fixture
def upload(tmp_path):
    def upload(nodes, outputs="y", inputs=INPUTS, **options):
        content = model(nodes, inputs, outputs, CONSTANTS, **options).SerializeToString()
        return Model(tmp_path / "model.onnx", content=content, uploaded=True)

    return upload


@pytest.mark.parametrize(
    ("nodes", "code", "words"),
    [
        ([WRONG_CHANNELS], "shape_mismatch", "node 'conv': Conv: "),
        ([node("Add", "rows five", "a"), node("Reshape", "a shape", "y")], "shape_mismatch", "do not broadcast"),
        ([node("InstanceNormalization", "x five five", "y")], "shape_mismatch", "must have the shape [3]"),
        ([node("LRN", "x", "y", size=0)], "invalid_request", "its size is 0"),
        ([node("Dropout", "x - yes", "y")], "unsupported_operator", "not supported: Dropout in training mode"),
        (
            [node("NonZero", "rows", "i"), node("Cast", "i", "f", to=1), node("Gemm", "tall f", "y")],
            "shape_mismatch",
            "b has 2 rows but a has 4 columns",
        ),
    ],
)
def test_a_model_that_can_run_at_no_shape_is_refused(upload, nodes, code, words):
    with pytest.raises(Refusal) as refused:
        upload(nodes)
    assert refused.value.code == code
    assert words in str(refused.value)


def test_the_first_problem_names_every_obstacle(upload):
    nodes = [
        node("Det", "x", "a"),
        node("Conv", "shape shape", "b", auto_pad="SOMETIMES"),
        node("Dropout", "x - yes", "c"),
        WRONG_CHANNELS,
    ]
    with pytest.raises(Refusal) as refused:
        upload(nodes, "a b c y")
    first = refused.value.problems[0]
    assert first.code == "unsupported_operator"
    for words in ("the operator Det", "auto_pad = SOMETIMES", "Conv of int64", "training mode", "node 'conv'"):
        assert words in first.message


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Concat", "rows tall", "y", axis=1)],
        [node("Reshape", "rows odd", "y")],
        [node("MaxPool", "x", "y", kernel_shape=[5000, 5000])],
        [node("Conv", "x w", "unused"), node("Conv", "x fitting", "y")],
    ],
    ids=["77 rows", "1009 rows", "a vast image", "a node that never runs"],
)
def test_a_model_that_suits_only_some_shapes_is_accepted(upload, nodes):
    assert [port.name for port in upload(nodes).outputs] == ["y"]


def test_a_shape_that_onnx_infers_wrongly_is_no_evidence(upload):
    """Before opset 22 it counts a third window, which would start after the input."""
    pool = node("MaxPool", "x", "p", kernel_shape=[1], strides=[3], ceil_mode=1)
    inputs = {"x": ("float32", ["n", 1, 6]), "two": ("float32", [2])}
    assert upload([pool, node("Add", "p two", "y")], inputs=inputs, opset=12).outputs
