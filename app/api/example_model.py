"""The model on which the examples of /docs run. It loads at its first use, from outside the folder of models."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from app.service.runs import Service
from app.serving.config import MODEL_FILE
from app.serving.manager import Models
from app.settings import Settings

NAME, VERSION = "fencepost-example", 1
REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}


@cache
def onnx_file() -> bytes:
    """`y = relu(x @ weights + bias)`, for rows of two values."""
    constants = {"weights": [[1, 2], [3, 4]], "bias": [1, -20]}
    nodes = [
        helper.make_node("Gemm", ["x", *constants], ["sums"], name="dense"),
        helper.make_node("Relu", ["sums"], ["y"], name="rectify"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 2]) for name in "xy")
    weights = [numpy_helper.from_array(np.array(values, np.float32), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, NAME, [x], [y], weights)
    return bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )


class ExampleModel:
    """Gives the manager that answers for a name. Its methods may wait, so not on the event loop."""

    def __init__(self, service: Service, settings: Settings, stored: Models) -> None:
        self._service, self._settings, self._stored = service, settings, stored
        self._lock, self._cleanup = threading.Lock(), contextlib.ExitStack()
        self._own: tuple[Models, Path] | None = None

    def answers_to(self, name: str) -> bool:
        """A user's own model of the same name comes first."""
        return name == NAME and not self._stored.known(name)

    def manager(self, name: str) -> Models:
        """The example is loaded again if it was unloaded or deleted, so that the routes can be tried in any order."""
        if not self.answers_to(name):
            return self._stored
        with self._lock:
            models, folder = self._own = self._own or self._cleanup.enter_context(self.scratch())
            if VERSION not in models.served(NAME):
                (version := folder / NAME / str(VERSION)).mkdir(parents=True, exist_ok=True)
                (version / MODEL_FILE).write_bytes(onnx_file())
                models.load(NAME, None, {})
            return models

    @contextlib.contextmanager
    def scratch(self) -> Iterator[tuple[Models, Path]]:
        """A manager of an empty, temporary folder."""
        with tempfile.TemporaryDirectory(prefix="fencepost-example-") as name:
            yield Models(self._service, self._settings.model_copy(update={"models": Path(name)})), Path(name)

    def close(self) -> None:
        self._cleanup.close()
