import contextlib
import errno
import itertools
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from app.serving.config import Batching, Config
from app.serving.repository import Repository
from schemas.errors import Refusal
from tests.api.samples import embedder, fill, listing, put, serving_folder
from tests.server import wait_until

TRITONS = """
name: "a [name]"  # with a "comment [
platform: 'onnxruntime_onnx'
max_batch_size : 8
input [ { name: "x" data_type: TYPE_FP32 dims: [ 1 ] reshape { shape: [ ] } }, { name: "#" } ]
output  # before the list
[ { name: "y" label_filename: "labels.txt" } ]
instance_group [ { count: 2, kind: KIND_GPU gpus: [0, 1] } ]
version_policy: { all { } }
optimization { execution_accelerators { gpu_execution_accelerator [ { parameters [ { key: "a" value: "\\"" } ] } ] } }
dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100 preserve_ordering: true }
"""


@pytest.mark.parametrize(
    ("text", "batching"),
    [
        (TRITONS, Batching(8, 100, (2, 4))),
        ("", None),
        ("max_batch_size: 8", None),
        ("max_batch_size: 0 dynamic_batching {}", None),
        ("dynamic_batching {}", Batching(4, 0)),
        ("max_batch_size: 8\n# dynamic_batching {}", None),
    ],
)
def test_a_config_gives_its_batching_and_the_rest_is_skipped(text, batching):
    assert Config.from_text(text.encode()).batching == batching


@pytest.mark.parametrize("raw", [b"max_batch_size: -1", b"dynamic_batching {", b'name: "', b"\xff", b"a {" * 2000])
def test_a_broken_config_is_refused(raw):
    with pytest.raises(Refusal, match=r"config\.pbtxt cannot be read"):
        Config.from_text(raw)


@pytest.mark.parametrize("text", ["[]", "1", "{", '{"max_batch_size": -1}', '{"dynamic_batching": 1}', '{"\\ud800": 1'])
def test_a_broken_config_in_json_is_refused(text):
    with pytest.raises(Refusal, match="config cannot be read"):
        Config.from_json(text)


def add(repository, name, version):
    with repository.draft({(version, "model.onnx"): b"new"}) as draft:
        repository.commit(draft, name, version)


OLD = {"m/1/model.onnx": b"one", "m/2/model.onnx": b"two", "m/2/weights": b"more", "m/config.pbtxt": b""}


@pytest.mark.parametrize(
    ("change", "after"),
    [
        (lambda repository: add(repository, "m", 3), [*OLD, "m/3/model.onnx"]),
        (lambda repository: add(repository, "n", 1), [*OLD, "n/1/model.onnx"]),
        (lambda repository: repository.remove("m", 2), ["m/1/model.onnx", "m/config.pbtxt"]),
        (lambda repository: repository.remove("m", None), []),
    ],
    ids=["a version", "a model", "less a version", "less a model"],
)
def test_the_folder_is_old_or_new_before_and_after_every_system_call(tmp_path, change, after):
    live, numbers = fill(tmp_path / "live", OLD), itertools.count()

    def snapshot(frame, event, function):
        if event in ("c_call", "c_return") and function.__name__ in (
            "open",
            "write",
            "mkdir",
            "rename",
            "unlink",
            "rmdir",
        ):
            shutil.copytree(live, tmp_path / f"crashed-{next(numbers)}")

    sys.setprofile(snapshot)
    try:
        change(Repository(live))
    finally:
        sys.setprofile(None)
    seen = set()
    for crashed in tmp_path.glob("crashed-*"):
        assert set(Repository(crashed).names()) <= {"m", "n"}
        Repository(crashed).sweep()
        seen.add(tuple(listing(crashed)))
        assert all((crashed / name).read_bytes() == OLD.get(name, b"new") for name in listing(crashed))
    assert seen == {tuple(sorted(OLD)), tuple(sorted(after))}


def test_the_file_is_flushed_before_the_rename_and_the_rename_after_it(tmp_path, monkeypatch):
    flushed, fsync = [], os.fsync

    def record(descriptor):
        flushed.append((Path(f"/proc/self/fd/{descriptor}").readlink().name, (tmp_path / "m/3").exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    add(Repository(fill(tmp_path, OLD)), "m", 3)
    assert {("model.onnx", False), ("3", False), ("m", True)} <= set(flushed)


def test_a_full_disk_is_named_and_changes_nothing(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(Refusal, match="No space") as raised:
        add(Repository(fill(tmp_path, OLD)), "m", 3)
    assert raised.value.code == "limit_exceeded" and listing(tmp_path) == sorted(OLD)


def test_a_second_server_neither_sweeps_a_live_upload_nor_is_overwritten_by_it(tmp_path):
    first, second = Repository(tmp_path), Repository(tmp_path)
    with first.draft({(1, "model.onnx"): b"first"}) as draft:
        second.sweep()
        add(second, "m", 1)
        with pytest.raises(Refusal, match="already"):
            first.commit(draft, "m", 1)
    assert (tmp_path / "m/1/model.onnx").read_bytes() == b"new"


def interrupted(change, other_change):
    """Once for each system call of `change`, with `other_change` just before that call. Yields when both are done."""
    for moment in itertools.count():
        calls, other = itertools.count(), threading.Thread(target=other_change)

        def intrude(frame, event, function, moment=moment, calls=calls, other=other):
            if event == "c_call" and function.__module__ in ("posix", "fcntl") and next(calls) == moment:
                other.start()
                # It may be waiting for a lock that `change` holds.
                other.join(0.05)

        sys.setprofile(intrude)
        try:
            change()
        finally:
            sys.setprofile(None)
        if next(calls) <= moment:
            return
        other.join()
        yield


SEVENTH = {"m/7/model.onnx": b"old"}


def upload(repository, content):
    with repository.draft({(1, "model.onnx"): content}) as draft:
        repository.commit(draft, "m")


@pytest.mark.parametrize(
    ("before", "change", "other_change", "kept"),
    [
        ({}, "upload", "upload other", [b"mine", b"other"]),
        (SEVENTH, "upload", "upload other", [b"mine", b"old", b"other"]),
        (SEVENTH, "upload", "sweep", [b"mine", b"old"]),
        (SEVENTH, "upload", "remove", [b"mine"]),
        (SEVENTH, "remove", "upload other", [b"other"]),
        (SEVENTH, "remove", "remove", []),
    ],
)
def test_nothing_is_lost_whenever_another_server_comes_between(tmp_path, before, change, other_change, kept):
    repository = Repository(tmp_path / "models")

    def remove():
        try:
            repository.remove("m", 7)
        except Refusal as refusal:
            assert refusal.code == "not_found" and change == other_change

    changes = {
        "upload": lambda: upload(repository, b"mine"),
        "upload other": lambda: upload(repository, b"other"),
        "sweep": repository.sweep,
        "remove": remove,
    }

    def reset():
        shutil.rmtree(repository.root, ignore_errors=True)
        fill(repository.root, before)

    reset()
    moments = 0
    for _ in interrupted(changes[change], changes[other_change]):
        assert sorted((repository.root / name).read_bytes() for name in listing(repository.root)) == kept
        reset()
        moments += 1
    assert moments > 10


def test_killing_the_server_during_an_upload_leaves_the_old_model_or_the_new_one_whole(tmp_path):
    old, new = embedder(), embedder(np.ones((2**20, 4), np.float32))
    fill(tmp_path, {"m/1/model.onnx": old})
    head = f"PUT /v1/models/m HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(new)}\r\n\r\n".encode()

    def sizes():
        with contextlib.suppress(OSError):
            return [path.stat().st_size for path in tmp_path.glob(".*/*/*/model.onnx")]
        return []

    def check(client):
        """Leaves the old version alone, and says whether there was a new one."""
        index = client.post("/v2/repository/index").json()
        assert {(each["name"], each["state"]) for each in index} == {("m", "READY")}
        assert listing(tmp_path) == [f"m/{each['version']}/model.onnx" for each in index]
        assert [(tmp_path / name).read_bytes() for name in listing(tmp_path)] in ([old], [old, new])
        return len(index) > 1 and client.delete(f"/v1/models/m?version={index[1]['version']}").status_code == 200

    moments = [(len(new) // 2, lambda: True), (len(new), sizes), (len(new), lambda: len(new) in sizes())]
    for sent, reached in moments:
        with serving_folder(tmp_path, "--device", "none") as server:
            check(server.client)
            with socket.create_connection((server.client.base_url.host, server.client.base_url.port)) as connection:
                connection.sendall(head + new[:sent])
                wait_until(lambda reached=reached: reached() or len(list(tmp_path.glob("m/*"))) > 1, pause_s=0.001)
                server.process.kill()
    with serving_folder(tmp_path, "--device", "none") as server:
        check(server.client)
        put(server.client, "m", new)
        server.process.kill()
    with serving_folder(tmp_path, "--device", "none") as server:
        assert check(server.client)


def test_skipped_settings_are_named_and_slips_get_advice():
    names = "name instance_group optimization dynamic_batching.preserve_ordering"
    assert Config.from_text(TRITONS.encode()).skipped == tuple(names.split())
    text = b"dynamic_bathcing {} dynamic_batching { max_queue_delay_ms: 1 max_batch_size: 2 }"
    as_json = '{"dynamic_bathcing": {}, "dynamicBatching": {"max_queue_delay_ms": 1, "max_batch_size": 2}}'
    for config in (Config.from_text(text), Config.from_json(as_json)):
        assert config.skipped == (
            "dynamic_bathcing (did you mean 'dynamic_batching'?)",
            "dynamic_batching.max_queue_delay_ms (did you mean 'dynamic_batching.max_queue_delay_microseconds'?)",
            "dynamic_batching.max_batch_size (did you mean 'max_batch_size'?)",
        )
