"""The five examples, as a server hands them out. No faulty kernel is run with checks off."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.server import fencepost, refusal

KERNELS = ["swizzle-overread", "depthwise-window", "gather-index"]


@pytest.fixture(scope="module")
def examples(client):
    return {example["name"]: example for example in client.get("/v1/examples").json()}


@pytest.fixture(scope="module")
def post(client, examples):
    return lambda name, version: client.post(examples[name]["path"], json=examples[name][version])


def faults(response):
    assert response.status_code == 200, response.text
    diagnostics = response.json()["diagnostics"]
    assert (diagnostics["status"], diagnostics["not_checked"]) == ("faults", [])
    return diagnostics["findings"]


def pick(finding, *keys):
    return tuple(finding[key] for key in keys)


def reach(finding):
    return pick(finding, "kind", "buffer", "count", "first_index", "last_index")


def random(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def swizzled():
    filters = np.pad(np.arange(24 * 96).reshape(24, 96), [(0, 8), (0, 0)])
    return filters.reshape(2, 16, 96).transpose(0, 2, 1).ravel()


def convolved():
    windows = sliding_window_view(random(1, 4, 9, 9), (3, 3), axis=(1, 2))[:, ::2, ::2]
    return np.einsum("cyxij,cij->cyx", windows, random(2, 4, 3, 32)[..., :3])


def squared():
    return (np.array([[1, 2], [3, 4]]) @ np.array([[1, 0, 2], [0, 1, -1]])) ** 2


def biased():
    return np.maximum(random(1, 2, 17, 8) @ random(2, 8, 1), 0) + np.arange(34).reshape(2, 17, 1)


def gathered():
    table = np.add.outer([10, 20, 30, 40], [0, 1, 2])
    return np.stack([table[3], np.zeros(3), table[0], np.zeros(3), table[2]])


RESULTS = {
    "swizzle-overread": swizzled,
    "depthwise-window": convolved,
    "tensor-overwrite": squared,
    "post-op-widening": biased,
    "gather-index": gathered,
}


def test_the_list_has_the_five_in_order_as_the_schema_says(client, examples):
    document = client.get("/openapi.json").json()
    listed = document["paths"]["/v1/examples"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    required = document["components"]["schemas"][listed["items"]["$ref"].rpartition("/")[2]]["required"]
    assert list(examples) == list(RESULTS)
    for example in examples.values():
        assert list(example) == required == ["name", "about", "path", "faulty", "fixed"]


@pytest.mark.parametrize("name", RESULTS)
def test_a_fixed_example_is_clean_and_computes_what_numpy_does(post, name):
    response = post(name, "fixed")
    assert response.status_code == 200, response.text
    reply, expected = response.json(), RESULTS[name]()
    assert pick(reply["diagnostics"], "status", "findings", "not_checked") == ("clean", [], [])
    (output,) = reply["outputs"].values()
    assert output["shape"] == list(expected.shape)
    np.testing.assert_allclose(output["data"], expected.ravel(), rtol=1e-5, atol=1e-5)


def test_the_swizzle_reads_filters_that_do_not_exist_and_leaves_half_its_destination(post):
    overread, oversized = faults(post("swizzle-overread", "faulty"))
    assert reach(overread) == ("out_of_bounds_read", "weights", 768, 2304, 3071)
    assert reach(oversized) == ("oversized_buffer", "swizzled", 3072, 3072, 6143)


def test_the_depthwise_window_overhangs_the_source_on_the_helpers_line(post):
    (finding,) = faults(post("depthwise-window", "faulty"))
    assert reach(finding) == ("out_of_bounds_read", "src", 1, 4 * 9 * 9, 4 * 9 * 9)
    assert finding["source_line"] == "float2 tail = vload2(0, pixels + 4);"


def test_the_depthwise_offset_that_wraps_stays_inside_and_takes_an_expectation_to_catch(client, examples):
    body = examples["depthwise-window"]["fixed"]
    expect = {"expect": {"data": convolved().tolist()}, "atol": 1e-5}
    body = body | {"args": [arg | expect if arg["name"] == "dst" else arg for arg in body["args"]]}
    assert client.post("/v1/kernels/run", json=body).json()["diagnostics"]["status"] == "clean"
    narrow = body | {"source": body["source"].replace("uint offset", "uchar offset")}
    (finding,) = faults(client.post("/v1/kernels/run", json=narrow))
    assert pick(finding, "kind", "count") == ("reference_mismatch", 64)


def test_the_pow_node_is_named_for_writing_its_input_and_not_its_output(post):
    findings = faults(post("tensor-overwrite", "faulty"))
    assert [pick(finding, "kind", "node", "phase", "tensor", "count") for finding in findings] == [
        ("write_to_input", "square", "forward", "hidden", 6),
        ("unwritten_output", "square", "forward", "squared", 6),
    ]


def test_the_widening_post_op_is_refused_though_no_dst_shape_is_given(post, examples):
    assert "dst_shape" not in examples["post-op-widening"]["faulty"]
    refusal(post("post-op-widening", "faulty"), 422, "post_op_widens_dst")


def test_the_gather_reads_before_the_start_and_past_the_end(post):
    (finding,) = faults(post("gather-index", "faulty"))
    assert reach(finding) == ("out_of_bounds_read", "table", 6, -1 * 3, 5 * 3 + 2)


def test_the_command_finds_in_a_kernel_examples_file_what_the_served_body_gives(client, post):
    files = [f"examples/{name}/faulty.json" for name in KERNELS]
    done = fencepost("check", *files, "--format", "json", "--server", str(client.base_url))
    assert done.returncode == 1, done.stderr
    found = [run["reply"]["diagnostics"]["findings"] for run in json.loads(done.stdout)]
    assert found == [faults(post(name, "faulty")) for name in KERNELS]
