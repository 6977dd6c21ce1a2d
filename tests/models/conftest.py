import numpy as np
import pytest

from app.models.model import Model
from schemas.inference import InferOptions
from tests.models.building import in_runtime


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def load(proto):
        (path := folder / "model.onnx").write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
        return Model(path)

    return load


@pytest.fixture(scope="session")
def infer(service):
    return lambda model, inputs, outputs=(), **options: service.engine.infer(
        model, inputs, outputs, InferOptions(**options)
    )


@pytest.fixture(scope="session")
def matches_runtime(load, infer):
    """To 1e-4 of each output's scale, and exactly where it is not a float."""

    def matches_runtime(proto, inputs, model=None, **options):
        outcome = infer(model or load(proto), inputs, **options)
        assert outcome.diagnostics.status == "clean", outcome.diagnostics
        for name, expected in in_runtime(proto, inputs).items():
            got = outcome.outputs[name]
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
            if got.dtype.kind == "f":
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(got, expected, rtol=0, atol=(1e-2 if got.itemsize == 2 else 1e-4) * scale)
            else:
                np.testing.assert_array_equal(got, expected)
        return outcome

    return matches_runtime
