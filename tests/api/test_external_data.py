"""Uploads of several files: an ONNX model and its external data."""

import gzip
import itertools

import httpx
import numpy as np
import onnx
import pytest

from tests.api.samples import TABLE, embedder, external_scaler, factor_of, fill, first_output, infer, listing, scaler
from tests.server import refusal

SEVEN = np.float32(7).tobytes()
_names = (f"external-{number}" for number in itertools.count())


@pytest.fixture
def name(client):
    yield (name := next(_names))
    client.delete(f"/v1/models/{name}")


def form(files):
    return [("f", each) for each in files.items()]


@pytest.mark.parametrize("one_file", [True, False])
def test_a_model_is_served_as_onnx_saved_it(client, folder, name, tmp_path, one_file):
    options = {"all_tensors_to_one_file": one_file, "location": "my net.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load_from_string(embedder()), tmp_path / "my net.onnx", save_as_external_data=True, **options)
    saved = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert client.put(f"/v1/models/{name}", files=form(saved)).json()["state"] == "READY"
    assert listing(folder / name) == ["1/model.onnx", "1/my net.onnx.data" if one_file else "1/table"]
    client.post(f"/v2/repository/models/{name}/load").raise_for_status()
    assert np.array_equal(first_output(infer(client, name, ids=np.int64([[3, 9]]))), TABLE[[[3, 9]]])


@pytest.mark.parametrize(
    ("location", "files"),
    [
        ("w", lambda model: {"m.onnx": model, "w": SEVEN}),
        ("./data/w.bin", lambda model: {"model": ("M.ONNX", model), "data/w.bin": ("other", SEVEN)}),
        ("onnx::é 1", lambda model: form({"onnx::é 1": SEVEN, "m.onnx": model})),
    ],
)
def test_a_file_is_named_by_its_part_or_by_its_field(client, name, location, files):
    client.put(f"/v1/models/{name}", files=files(external_scaler(location))).raise_for_status()
    assert factor_of(client, name) == 7


def test_a_form_may_be_compressed_or_have_one_file_of_any_name(client, name):
    request = httpx.Request("PUT", "/", files=form({"m.onnx": external_scaler("w"), "w": SEVEN}))
    headers = {"content-type": request.headers["content-type"], "content-encoding": "gzip"}
    client.put(f"/v1/models/{name}", content=gzip.compress(request.read()), headers=headers).raise_for_status()
    client.put(f"/v1/models/{name}", files={"file": scaler(3)}).raise_for_status()
    assert [factor_of(client, f"{name}/versions/{version}") for version in (1, 2)] == [7, 3]


def test_the_data_lies_beside_the_file_that_the_configuration_names(client, folder, name):
    fill(folder / name, {"config.pbtxt": 'default_model_filename: "inner/net.onnx"'})
    client.put(f"/v1/models/{name}", files=form({"m.onnx": external_scaler("w"), "w": SEVEN})).raise_for_status()
    assert listing(folder / name) == ["1/inner/net.onnx", "1/inner/w", "config.pbtxt"]


@pytest.mark.parametrize(
    ("location", "others", "words"),
    [
        ("w", {}, ["lacks 'w'"]),
        ("w", {"v": SEVEN}, ["lacks 'w'", "has 'v'"]),
        ("w", {"w": SEVEN, "notes.txt": b""}, ["has 'notes.txt'"]),
        ("w", {"w": SEVEN[:3]}, ["'w'", "4 bytes"]),
        ("w", {"w": SEVEN, "./w": SEVEN}, ["two files named 'w'"]),
        ("w", {"w": SEVEN, "other.onnx": scaler(2)}, ["exactly one", "'m.onnx', 'other.onnx'"]),
        ("../w", {"../w": SEVEN}, ["'../w'", "outside"]),
        ("../w", {"w": SEVEN}, ["'../w'", "outside"]),
        ("/w", {"/w": SEVEN}, ["'/w'", "outside"]),
        ("w" * 256, {"w" * 256: SEVEN}, ["255 bytes"]),
        ("model.onnx/w", {"model.onnx/w": SEVEN}, ["inside something that is given as a file"]),
    ],
)
def test_a_refused_upload_names_the_file_and_stores_nothing(client, folder, name, location, others, words):
    client.put(f"/v1/models/{name}", content=scaler(2)).raise_for_status()
    before = listing(folder.parent)
    response = client.put(f"/v1/models/{name}", files=form({"m.onnx": external_scaler(location), **others}))
    message = refusal(response, 422, "invalid_request")["error"]
    assert all(each in message for each in words), message
    assert (listing(folder.parent), factor_of(client, name)) == (before, 2)
