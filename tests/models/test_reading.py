"""Files that are refused, and why. None of this needs a device."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from app.models.importer import reading
from app.models.model import Model
from app.serving.engine import Engine
from app.settings import Settings
from schemas.errors import Refusal
from schemas.tensor import TensorSpec
from tests.models.building import model, node
from tests.models.test_engine import BLOCK
from tests.server import children, wait_until

X = {"x": ("float32", [1, 2, 3, 3])}
W = {"w": np.ones((2, 2, 1, 1), np.float32)}


def refusal(load, proto):
    with pytest.raises(Refusal) as refused:
        load(proto)
    return refused.value


def test_everything_that_is_not_supported_is_named_at_once(load):
    nodes = [
        node("Det", "x", "a"),
        node("Conv", "x w", "b", auto_pad="SOMETIMES"),
        node("Relu", "x", "c", sharpness=2),
        helper.make_node("Mystery", ["x"], ["d"], domain="org.example"),
        node("Conv", "cube w", "e"),
        node("MatMul", "whole whole", "y"),
    ]
    inputs = X | {"cube": ("float32", [1, 2, 3, 3, 3]), "whole": ("int32", [2, 2]), "words": ("O", [1])}
    proto = model(nodes, inputs, constants=W)
    proto.opset_import.append(helper.make_opsetid("org.example", 1))
    refused = refusal(load, proto)
    assert refused.code == "unsupported_operator"
    for words in (
        "Det",
        "auto_pad = SOMETIMES",
        "attribute sharpness",
        "org.example.Mystery",
        "5 axes",
        "MatMul of int32",
        "string",
    ):
        assert words in str(refused)
    assert "not supported: the operator Det, at 'a'" in [problem.message for problem in refused.problems]


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (b"", "not an ONNX model"),
        (b"version https://git-lfs.example/spec/v1\n", "not an ONNX model"),
        (model([node("Relu", "z", "y")], X), "nothing makes the tensor 'z'"),
        (model([node("Relu", "x", "y"), node("Relu", "x", "y", "again")], X), "defines the tensor 'y' twice"),
        (model([node("Relu", "z", "y"), node("Relu", "y", "z")], X), "cycle"),
        (model([node("Relu", "x x", "y")], X), "input size 2"),
        (model([node("Conv", "x w", "y", group="two")], X, constants=W), "group"),
        (model([node("Relu", "x", "y")], X, opset=1000), "opset 1000"),
        (model([node("Add", "x x", "y")], X, opset=6), "Add as it was in opset 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(load, proto, words):
    assert words in str(refusal(load, proto))


def test_nodes_may_be_out_of_order(matches_runtime):
    x = {"x": np.array([-1, 2, 3, -4], np.float32)}
    matches_runtime(model([node("Mul", "r r", "y"), node("Relu", "x", "r")], x), x)


def test_a_file_that_is_cut_short_anywhere_is_refused(load):
    whole = BLOCK.SerializeToString()
    for length in range(0, len(whole), 7):
        assert "cut short" in str(refusal(load, whole[:length]))


def test_a_damaged_file_is_refused_or_planned_and_never_an_internal_error(load, service):
    whole, generator, refused = BLOCK.SerializeToString(), np.random.default_rng(0), 0
    structure = [*range(400), *range(len(whole) - 300, len(whole))]
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[generator.choice(structure)] = generator.integers(256)
        try:
            loaded = load(bytes(damaged))
            specs = {port.name: TensorSpec(dtype=port.dtype, shape=(1, 4, 4, 4)) for port in loaded.inputs}
            loaded.check(specs, [])
            loaded.plan(specs, {}, [], service.devices.pick(None).traits)
        except Refusal:
            refused += 1
    assert 100 < refused < 600


def with_external_data(folder, location, **entries):
    proto = model([node("Conv", "x w", "y")], X, constants=W)
    (tensor,) = proto.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_from_the_models_folder(tmp_path, infer):
    (tmp_path / "weights.bin").write_bytes(np.array([9, 1, 2, 3, 4], np.float32).tobytes())
    loaded = Model(with_external_data(tmp_path, "weights.bin", offset=4, length=16))
    assert infer(loaded, {"x": np.ones((1, 2, 3, 3), np.float32)}).outputs["y"][0, :, 0, 0].tolist() == [3, 7]


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("{outside}", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("absent.bin", {}, "not a file in the model's folder"),
        ("", {}, "not a file in the model's folder"),
        ("a\0b", {}, "'w'"),
        ("inside.bin", {"offset": 4}, "does not hold its 16 bytes"),
        ("inside.bin", {"offset": "many"}, "'w'"),
    ],
)
def test_external_data_elsewhere_is_refused(tmp_path, location, entries, words):
    (folder := tmp_path / "1").mkdir()
    for path in (tmp_path / "outside.bin", folder / "inside.bin"):
        path.write_bytes(bytes(16))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(Refusal) as refused:
        Model(with_external_data(folder, location.format(outside=tmp_path / "outside.bin"), **entries))
    assert words in str(refused.value)


@pytest.mark.parametrize("op", ["Add", "MatMul"])
def test_fixed_axes_that_conflict_are_refused_before_any_request(load, service, op):
    proto = model(
        [node(op, "x k", "y")], {"x": ("float32", ["batch", 2])}, constants={"k": np.ones((3, 3), np.float32)}
    )
    with pytest.raises(Refusal, match=f"node 'y': {op}"):
        Engine(service).warm(load(proto))


def test_a_model_that_only_a_batch_of_one_does_not_suit_is_accepted(load, service, infer):
    loaded = load(
        model([node("Reshape", "x pairs", "y")], {"x": ("float32", ["n"])}, constants={"pairs": np.array([-1, 2])})
    )
    Engine(service).warm(loaded)
    assert infer(loaded, {"x": np.ones(4, np.float32)}).outputs["y"].shape == (2, 2)


def test_an_output_that_is_declared_with_another_dtype_is_refused(load):
    assert "'y' is float32, but is declared int64" in str(
        refusal(load, model([node("Relu", "x", "y")], X, {"y": "int64"}))
    )


def with_functions(depth):
    """Each function calls the next twice, so that the last, which adds 1, runs 2 ** depth times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]

    def call(level, source, result):
        return helper.make_node(f"f{level}", [source], [result], domain="local")

    bodies = [[call(level + 1, "x", "t"), call(level + 1, "t", "y")] for level in range(depth)]
    bodies.append([node("Constant", "", "one", value_float=1.0), node("Add", "x one", "y")])
    proto = model([call(0, "x", "y")], {"x": ("float32", [1])})
    proto.opset_import.append(opsets[1])
    for level, body in enumerate(bodies):
        proto.functions.append(helper.make_function("local", f"f{level}", ["x"], ["y"], body, opsets))
    return proto


def test_a_models_own_functions_are_inlined(load, infer):
    assert infer(load(with_functions(2)), {"x": np.ones(1, np.float32)}).outputs["y"].tolist() == [5]


def test_only_an_upload_has_a_limit_on_its_inlined_nodes(tmp_path):
    # Eight calls of a function with two nodes.
    (path := tmp_path / "model.onnx").write_bytes(with_functions(3).SerializeToString())
    reading.read(path, Settings(max_model_nodes=15))
    reading.read(path, Settings(max_model_nodes=16), uploaded=True)
    with pytest.raises(Refusal, match="FENCEPOST_MAX_MODEL_NODES"):
        reading.read(path, Settings(max_model_nodes=15), uploaded=True)


def test_an_upload_with_a_function_that_calls_itself_is_refused(tmp_path):
    proto = with_functions(1)
    proto.functions[0].node[0].op_type = "f0"
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(Refusal, match="a function calls itself"):
        reading.read(path, uploaded=True)


@pytest.mark.parametrize(
    ("limits", "words"),
    [({"max_worker_bytes": 2**27}, "FENCEPOST_MAX_WORKER_BYTES"), ({"build_timeout_s": 0.2}, "BUILD_TIMEOUT_S")],
)
def test_a_file_that_exhausts_onnx_is_refused_and_the_next_is_read(tmp_path, load, limits, words):
    (path := tmp_path / "model.onnx").write_bytes(with_functions(40).SerializeToString())
    with pytest.raises(Refusal, match=words) as refused:
        reading.read(path, Settings(**limits))
    assert refused.value.code == "limit_exceeded"
    assert [port.name for port in load(with_functions(0)).outputs] == ["y"]


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="processes are found in /proc")
def test_a_crash_while_a_file_is_read_is_a_refusal(load):
    load(with_functions(0))
    (pid,) = (pid for pid in children(os.getpid()) if b"inspector" in Path(f"/proc/{pid}/cmdline").read_bytes())
    with ThreadPoolExecutor(1) as thread:
        refused = thread.submit(refusal, load, with_functions(40))
        wait_until(lambda: any("memfd" in str(each.resolve()) for each in Path(f"/proc/{pid}/fd").iterdir()))
        os.kill(pid, signal.SIGSEGV)
    assert "crashed the process that was reading it (Segmentation fault)" in str(refused.result())
