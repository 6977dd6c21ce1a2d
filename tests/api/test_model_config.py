"""Each of Triton's settings is honoured, refused by name, or skipped because it cannot change an answer."""

import itertools
import json

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from onnx import helper
from tritonclient.grpc import model_config_pb2

from tests.api.samples import (
    external_scaler,
    factor_of,
    fill,
    first_output,
    infer,
    listing,
    onnx_file,
    port,
    put,
    scaler,
)
from tests.server import refusal

ONES = np.ones((1, 2), np.float32)
THREE = {f"{number}/model.onnx": scaler(10 * number) for number in (1, 2, 3)}
TWO_OUTPUTS = onnx_file(
    [helper.make_node("Mul", ["x", "x"], ["y"]), helper.make_node("Mul", ["y", "x"], ["secret"])],
    [port("x", ["batch", 2])],
    [port("secret", ["batch", 2]), port("y", ["batch", 2])],
)
_names = (f"configured-{number}" for number in itertools.count())


@pytest.fixture
def name(client):
    yield (name := next(_names))
    client.post(f"/v2/repository/models/{name}/unload")


@pytest.fixture
def load(client, folder, name):
    def load(config, files=None, status=200):
        fill(folder / name, {"config.pbtxt": config, **({"1/model.onnx": scaler(2)} if files is None else files)})
        response = client.post(f"/v2/repository/models/{name}/load")
        assert response.status_code == status, response.text
        return response.json()

    return load


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("version_policy { specific { versions: [1] } }", [1]),
        ("version_policy: { specific: { versions: [1, 2, 7] } }", [1, 2]),
        ("version_policy { latest { num_versions: 2 } }", [2, 3]),
        ("version_policy { all {} }", [1, 2, 3]),
        ("", [1, 2, 3]),
    ],
)
def test_the_version_policy_says_which_versions_answer(client, name, load, policy, served):
    load(policy, THREE)
    assert factor_of(client, name) == 10 * served[-1]
    assert client.get(f"/v2/models/{name}").json()["versions"] == list(map(str, served))
    for number in {1, 2, 3} - set(served):
        assert (
            "version_policy" in refusal(infer(client, f"{name}/versions/{number}", x=ONES), 404, "not_found")["error"]
        )


def test_a_precision_is_among_the_settings_in_force(client, name, load):
    load('parameters { key: "precision" value { string_value: "tf32" } }')
    config = client.get(f"/v2/models/{name}/config").json()
    assert (config["parameters"], factor_of(client, name)) == ({"precision": {"string_value": "tf32"}}, 2)


def test_the_latest_versions_follow_uploads_and_deletions(client, name, load):
    load("version_policy { latest { num_versions: 1 } }")
    put(client, name, scaler(3))
    assert client.get(f"/v2/models/{name}").json()["versions"] == ["2"]
    client.delete(f"/v1/models/{name}?version=2")
    assert factor_of(client, name) == 2
    assert client.get(f"/v2/models/{name}/config").json()["version_policy"] == {"latest": {"num_versions": 1}}


def test_an_upload_that_the_policy_leaves_out_is_stored_and_says_so(client, name, load):
    load("version_policy { specific { versions: [1] } }")
    entry = put(client, name, scaler(3))
    assert (entry["version"], entry["state"]) == (2, "UNAVAILABLE") and "version_policy" in entry["reason"]
    assert factor_of(client, name) == 2
    load("version_policy { specific { versions: [2] } }", {})
    assert factor_of(client, name) == 3


def test_the_named_file_answers_and_uploads_get_its_name(client, folder, name, load):
    load('default_model_filename: "new.onnx"', {"1/model.onnx": scaler(2), "1/new.onnx": scaler(3)})
    assert factor_of(client, name) == 3
    put(client, name, scaler(4))
    assert listing(folder / name / "2") == ["new.onnx"] and factor_of(client, name) == 4
    error = load('default_model_filename: "new.onnx"', {"3/model.onnx": scaler(5)}, 422)["error"]
    assert "has no new.onnx" in error


def test_a_model_of_several_files_may_be_a_folder(client, name, load):
    load("", {"1/model.onnx/model.onnx": external_scaler("w"), "1/model.onnx/w": np.float32(7).tobytes()})
    assert factor_of(client, name) == 7
    assert client.delete(f"/v1/models/{name}").json()["deleted"] == [1]


# By each setting of Triton's that is not honoured in every form: a use of it, and the words that refuse it.
REFUSED = [
    ('backend: "python"', "backend is 'python'"),
    ('platform: "tensorrt_plan"', "platform is 'tensorrt_plan'"),
    ('runtime: "model.py"', "runtime is 'model.py'"),
    ("sequence_batching {}", "sequence_batching"),
    ('ensemble_scheduling { step [ { model_name: "a" model_version: -1 } ] }', "ensemble_scheduling"),
    ('batch_input [ { kind: BATCH_ITEM_SHAPE target_name: "x" } ]', "batch_input"),
    ('batch_output [ { target_name: "y" } ]', "batch_output"),
    ('cc_model_filenames [ { key: "9.0" value: "other.onnx" } ]', "cc_model_filenames"),
    ('model_operations { op_library_filename: "ops.so" }', "model_operations"),
    ("model_transaction_policy { decoupled: true }", "decoupled"),
    ('model_repository_agents { agents [ { name: "decrypt" } ] }', "model_repository_agents"),
    (
        "optimization { execution_accelerators { gpu_execution_accelerator [ "
        '{ name: "tensorrt" parameters { key: "precision_mode" value: "INT8" } } ] } }',
        "precision_mode",
    ),
    ('input [ { name: "x" optional: true } ]', "input.optional"),
    ('input [ { name: "x" allow_ragged_batch: true } ]', "input.allow_ragged_batch"),
    ('input [ { name: "x" is_shape_tensor: true } ]', "input.is_shape_tensor"),
    ('output [ { name: "y" is_non_linear_format_io: true } ]', "output.is_non_linear_format_io"),
    ('input [ { name: "x" data_type: TYPE_FP16 } ]', "data_type"),
    ('input [ { name: "x" data_type: TYPE_STRING } ]', "TYPE_STRING"),
    ('input [ { name: "x" dims: [ 3 ] } ]', "dims [3]"),
    ('input [ { name: "x" dims: [ 3 ] reshape { shape: [ 2 ] } } ]', "dims [3]"),
    ('input [ { name: "x" dims: [ -2 ] } ]', "dims"),
    ('output [ { name: "z" } ]', "no output named 'z'"),
    ('output [ { name: "y" }, { name: "y" } ]', "twice"),
    ('default_model_filename: "../1/model.onnx"', "default_model_filename"),
    ('default_model_filename: "model.plan"', "only ONNX"),
    ("version_policy { specific { versions: [ 5 ] } }", "version_policy"),
]
SKIPPED = """
name: "another"
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] } ]
metric_tags [ { key: "team" value: "a" } ]
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
response_cache { enable: true }
model_metrics { metric_control [ { metric_identifier { family: "f" } } ] }
optimization { graph { level: -1 } cuda { graphs: true } }
"""
HONOURED = """
backend: "onnxruntime" platform: "onnxruntime_onnx" max_batch_size: 8 default_model_filename: "model.onnx"
input [ { name: "x" data_type: TYPE_FP32 dims: [ 2 ] optional: false } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [ 2 ] } ]
dynamic_batching { } version_policy { latest { num_versions: 1 } } model_transaction_policy { decoupled: false }
model_warmup [ { name: "w" batch_size: 1 inputs { key: "x" value { dims: [ 2 ] zero_data: true } } } ]
"""


def as_triton_reads(text):
    return text_format.Parse(text, model_config_pb2.ModelConfig())


def as_json(text):
    """With every default spelled out, as Triton's own /config has them."""
    options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
    return json_format.MessageToJson(as_triton_reads(text), **options)


def test_these_tests_use_every_setting_that_triton_has():
    texts = [SKIPPED, HONOURED, *(text for text, _ in REFUSED)]
    used = {field.name for text in texts for field, _ in as_triton_reads(text).ListFields()}
    assert used == set(model_config_pb2.ModelConfig.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(("text", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_a_setting_that_could_change_an_answer_is_refused_by_name(client, name, load, text, words):
    assert words in load(text, status=422)["error"]
    refusal(infer(client, name, x=ONES), 404, "not_found")
    load("", {})
    response = client.post(f"/v2/repository/models/{name}/load", json={"parameters": {"config": as_json(text)}})
    assert words in refusal(response, 422, "invalid_request")["error"]
    assert factor_of(client, name) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version_polcy { latest { num_versions: 1 } }", "did you mean 'version_policy'"),
        ("version_policy { specific { version: [1] } }", "did you mean 'version_policy.specific.versions'"),
        ("version_policy { all {} latest {} }", "only one of"),
        ('input [ { name: "x" dim: [2] } ]', "did you mean 'input.dims'"),
        ("dynamic_batching { version_policy { all {} } }", "did you mean 'version_policy'"),
        ("unheard_of: 1", "unheard_of is not a setting"),
    ],
)
def test_a_slip_that_could_change_an_answer_is_refused(load, text, words):
    assert words in load(text, status=422)["error"]


def test_settings_that_cannot_change_an_answer_are_skipped_and_named(client, name, load):
    load(SKIPPED + HONOURED)
    expected = {field.name for field, _ in as_triton_reads(SKIPPED).ListFields()}
    assert set(client.get(f"/v1/models/{name}").json()["skipped_settings"]) == expected
    assert factor_of(client, name) == 2
    for config in (as_json(SKIPPED + HONOURED), client.get(f"/v2/models/{name}/config").text):
        response = client.post(f"/v2/repository/models/{name}/load", json={"parameters": {"config": config}})
        assert response.status_code == 200, response.text
        assert client.get(f"/v2/models/{name}/config").json()["max_batch_size"] == 8


def test_only_the_listed_outputs_are_given(client, name, load):
    load('output [ { name: "y" data_type: TYPE_FP32 dims: [ -1, 2 ] } ]', {"1/model.onnx": TWO_OUTPUTS})
    reply = infer(client, name, x=3 * ONES).json()
    assert [(each["name"], each["data"]) for each in reply["outputs"]] == [("y", [9, 9])]
    assert [each["name"] for each in client.get(f"/v2/models/{name}").json()["outputs"]] == ["y"]
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 1]}
    asking = client.post(f"/v2/models/{name}/infer", json={"inputs": [x], "outputs": [{"name": "secret"}]})
    assert "no output named 'secret'" in refusal(asking, 422, "invalid_request")["error"]


@pytest.mark.parametrize(
    ("settings", "inside", "x", "y", "given", "returned"),
    [
        ("max_batch_size: 8", ["n"], "[1] reshape { shape: [] }", "[1] reshape {}", (3, 1), (3, 1)),
        (
            "max_batch_size: 8 dynamic_batching {}",
            ["n", 2, 3],
            "[6] reshape { shape: [2, 3] }",
            "[2, 3]",
            (2, 6),
            (2, 2, 3),
        ),
        (
            "",
            ["n", 4],
            "[-1, 2, 2] reshape { shape: [-1, 4] }",
            "[1, -1, 4] reshape { shape: [-1, 4] }",
            (3, 2, 2),
            (1, 3, 4),
        ),
        ("", [], "[1]", "[1]", (1,), (1,)),
    ],
    ids=["a number for each row", "batched", "an axis of any length", "a scalar"],
)
def test_a_reshape_stands_between_the_caller_and_the_model(client, name, load, settings, inside, x, y, given, returned):
    config = f'{settings} input [ {{ name: "x" dims: {x} }} ] output [ {{ name: "y" dims: {y} }} ]'
    load(config, {"1/model.onnx": scaler(2, inside)})
    values = np.arange(1, np.prod(given) + 1, dtype=np.float32)
    for _ in range(2):
        result = first_output(infer(client, name, x=values.reshape(given)))
        assert result.tolist() == (2 * values).reshape(returned).tolist()
        assert len(client.get(f"/v2/models/{name}").json()["inputs"][0]["shape"]) == len(given)
        refusal(infer(client, name, x=values.reshape(*given, 1)), 422, "shape_mismatch")
        # What /config gives must mean the same.
        parameters = {"config": client.get(f"/v2/models/{name}/config").text}
        assert client.post(f"/v2/repository/models/{name}/load", json={"parameters": parameters}).status_code == 200


def test_dims_narrow_an_axis_of_any_length(client, name, load):
    load('max_batch_size: 8 input [ { name: "x" dims: [ 2 ] } ]', {"1/model.onnx": scaler(2, ["n", "width"])})
    assert factor_of(client, name) == 2
    refusal(infer(client, name, x=np.ones((1, 3), np.float32)), 422, "shape_mismatch")


def test_max_batch_size_is_reported_without_dynamic_batching(client, name, load):
    load("max_batch_size: 8")
    config = client.get(f"/v2/models/{name}/config").json()
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [2]) and "dynamic_batching" not in config
    assert json_format.Parse(json.dumps(config), model_config_pb2.ModelConfig()).max_batch_size == 8
