import onnx.parser
import pytest

from app.models.model import Model

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] back = {-1},
    int64[1] far = {-99}, int64[2] turned = {4, -1}, int64[2] rows = {-1, 4}, int64[4] shift = {1, 0, -1, 0},
    float[4] w = {1, 2, 3, 4}"""
COUNT = "s = Shape(x) n = Gather(s, zero)"


def mixing(folder, body):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[b, 4] x, int64[b] i) => (float[b, ?] y)'
    onnx.save(onnx.parser.parse_model(f"{header} <{CONSTANTS}> {{ {body} }}"), folder / "model.onnx")
    return Model(folder / "model.onnx").mixing()


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("y = Gather(x, i)", "Gather"),
        ("j = Unsqueeze(i, second) y = GatherND(x, j)", "GatherND"),
        ("j = Unsqueeze(i, second) y = ScatterND(x, j, x)", "ScatterND"),
        ("m = ReduceMax(x) y = Div(x, m)", "ReduceMax"),
        ("y = Softmax<axis=0>(x)", "Softmax"),
        ("t = Transpose(x) u = Softmax(t) y = Transpose(u)", "Softmax"),
        ("y = CumSum(x, zero)", "CumSum"),
        ("y = Slice(x, back, far, first, back)", "Slice"),
        ("y = Pad(x, shift)", "Pad"),
        ("y = Trilu(x)", "Trilu"),
        ("y = Concat<axis=0>(x, x)", "Concat"),
        ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", "MatMul"),
        ("t = Reshape(x, turned) y = Transpose(t)", "Reshape"),
        ("n = Size(x) f = Cast<to=1>(n) y = Div(x, f)", "Div"),
        (f"{COUNT} r = Range(zero, n, one) f = Cast<to=1>(r) c = Unsqueeze(f, second) y = Add(x, c)", "Add"),
    ],
)
def test_the_node_that_mixes_rows_is_named(tmp_path, body, op):
    assert f"({op})" in mixing(tmp_path, body)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = CumSum(x, one)",
        "y = Slice(x, back, far, second, back)",
        "m = ReduceMax<axes=[1]>(x) y = Div(x, m)",
        "j = Unsqueeze(i, second) y = GatherElements<axis=1>(x, j)",
        "t = Transpose(x) u = Softmax<axis=0>(t) y = Transpose(u)",
        "t = Transpose(x) f = Reshape(t, back) r = Relu(f) u = Reshape(r, turned) y = Transpose(u)",
        "s = Shape(x) e = Slice(s, second, second) t = Concat<axis=0>(s, e) y = Reshape(x, t)",
        "s = Shape(x) e = Expand(w, s) y = Concat<axis=1>(e, x)",
        "s = Shape(x) n = Gather(s, one) f = Cast<to=1>(n) y = Div(x, f)",
    ],
)
def test_a_model_that_treats_each_row_by_itself_passes(tmp_path, body):
    assert mixing(tmp_path, body) is None
