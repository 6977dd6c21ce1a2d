import itertools

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from app.models.model import Model

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] back = {-1},
    int64[1] far = {-99}, int64[2] turned = {4, -1}, int64[2] rows = {-1, 4}, int64[4] shift = {1, 0, -1, 0},
    float[4] w = {1, 2, 3, 4}, float[2] longer = {1.1, 1}, float[2] wider = {1, 2}, float[4] upper = {0, 0, 0.5, 1},
    float[4] left = {0, 0, 1, 0.5}"""
CROP = 'Resize<coordinate_transformation_mode="tf_crop_and_resize">'
COUNT = "s = Shape(x) n = Gather(s, zero)"
# As transformers' exports index an attention mask: by each row's number, and by the place of its first element.
ROWS = f"{COUNT} r = Range(zero, n, one) c = Unsqueeze(r, second)"
STARTS = f"{ROWS} width = Gather(s, one) at = Mul(c, width) flat = Reshape(x, back)"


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
        ("e = EyeLike(x) y = Add(x, e)", "EyeLike"),
        ('y = Einsum<equation="ij,kj->ij">(x, x)', "Einsum"),
        ('y = Einsum<equation="...j,kj">(x, x)', "Einsum"),
        ('y = Resize<mode="linear">(x, , longer)', "Resize"),
        (f"y = {CROP}(x, upper, wider)", "Resize"),
        ("y = Concat<axis=0>(x, x)", "Concat"),
        ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", "MatMul"),
        ("t = Reshape(x, turned) y = Transpose(t)", "Reshape"),
        ("n = Size(x) f = Cast<to=1>(n) y = Div(x, f)", "Div"),
        (f"{COUNT} r = Range(zero, n, one) f = Cast<to=1>(r) c = Unsqueeze(f, second) y = Add(x, c)", "Add"),
        ("u = Unsqueeze(x, second) y = Squeeze(u)", "Squeeze"),
        ("u = Reshape(x, back) s = Squeeze(u) y = Reshape(s, rows)", "Squeeze"),
        (f"{ROWS} p = Add(r, back) y = Gather(x, p)", "Gather"),
        (f"{STARTS} before = Add(at, back) y = Gather(flat, before)", "Gather"),
        (f"{STARTS} y = Gather(flat, c)", "Gather"),
        (f"{ROWS} z = Expand(w, s) y = GatherElements<axis=1>(z, c)", "GatherElements"),
        ("q, scale, point = DynamicQuantizeLinear(x) y = Cast<to=1>(q)", "DynamicQuantizeLinear"),
        ("y, m, v = BatchNormalization<training_mode=1>(x, w, w, w, w)", "BatchNormalization"),
        ("y, at = TopK<axis=0>(x, second)", "TopK"),
        ("at = NonZero(x) y = Cast<to=1>(at)", "NonZero"),
        ("y = RandomNormalLike(x)", "RandomNormalLike"),
        (f"{COUNT} e = Equal(n, one) f = Cast<to=1>(e) y = Add(x, f)", "Add"),
        ("c = Constant<value=float[2, 4] {1, 2, 3, 4, 5, 6, 7, 8}>() y = Add(x, c)", "Add"),
    ],
)
def test_the_node_that_mixes_rows_is_named(tmp_path, body, op):
    assert f"({op})" in mixing(tmp_path, body)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = CumSum(x, one)",
        "y, at = TopK(x, second)",
        f"{ROWS} y = Gather(x, r)",
        f"{ROWS} y = GatherND(x, c)",
        f"{STARTS} next = Add(at, one) y = Gather(flat, next)",
        f"{COUNT} all = Unsqueeze(n, first) y = Slice(x, first, all)",
        "u = Unsqueeze(x, second) y = Squeeze(u, second)",
        "u = Unsqueeze(w, first) s = Squeeze(u) y = Add(x, s)",
        'y = Einsum<equation="...j,...k->...j">(x, x)',
        'y = Resize<mode="linear">(x, , wider)',
        f"y = {CROP}(x, left, wider)",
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


def test_what_cannot_be_examined_is_not_batched(tmp_path):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[b, n] x) => (float[b, ?] y)'
    body = "<float[3] w = {1, 2, 3}> { z = MatMul(x, w) y = Softmax<axis=0>(z) }"
    onnx.save(onnx.parser.parse_model(f"{header} {body}"), tmp_path / "model.onnx")
    assert "(MatMul) cannot be worked out" in Model(tmp_path / "model.onnx").mixing()


# Matrices with the batch on the first axis, on the second, on both and on neither. Those in capitals hold indices.
SQUARE = "s = Shape(x) n = Slice(s, first, second) nn = Concat<axis=0>(n, n)"
MATRICES = {
    "r": "r = Identity(x)",
    "t": "t = Transpose(x)",
    "o": f"{SQUARE} o = ConstantOfShape<value=float[1] {{1}}>(nn)",
    "c": f"c = Constant<value=float[8, 4] {{{', '.join(map(str, range(32)))}}}>()",
    "u": "u = Constant<value=float[1, 4] {5, 6, 7, 8}>()",
    "R": "R = Unsqueeze(i, second)",
    "T": "T = Unsqueeze(i, first)",
    "U": "U = Constant<value=int64[1, 1] {0}>()",
}
EQUATIONS = [f"ij,{right}->{out}" for right in ("ij", "ji", "kj", "jk", "ik", "kl") for out in ("ij", "ji")]
NODES = [
    *(f"{op}({a}, {b})" for op in ("MatMul", "Add") for a, b in itertools.product("rtocu", repeat=2)),
    *(f'Einsum<equation="{each}">({a}, {b})' for each in EQUATIONS for a, b in itertools.product("rto", repeat=2)),
    *(
        each
        for axis, a, at in itertools.product("01", "rtc", "RTU")
        for each in (
            f"GatherElements<axis={axis}>({a}, {at})",
            f"ScatterElements<axis={axis}>({a}, {at}, v{at})",
        )
    ),
]


def test_whatever_passes_gives_each_row_in_a_batch_what_it_gets_alone(tmp_path):
    x, i = np.random.default_rng(0).standard_normal((3, 4), np.float32), np.array([1, 0, 1])
    updates = " ".join(f"v{name} = Cast<to=1>({name})" for name in "RTU")
    options, passed, wrong = onnxruntime.SessionOptions(), 0, []
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for node, last in itertools.product(NODES, ["Identity", "Transpose"]):
        if mixing(tmp_path, f"{' '.join(MATRICES.values())} {updates} z = {node} y = {last}(z)"):
            continue
        try:
            session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
            (together,) = session.run(None, {"x": x, "i": i})
            alone = [session.run(None, {"x": x[[row]], "i": i[[row]]})[0] for row in range(3)]
        except Exception:  # The shapes do not suit the node.
            continue
        passed += 1
        wrong += [node] * (not np.allclose(together, np.concatenate(alone), atol=1e-5))
    assert (wrong, passed >= 20) == ([], True), passed
