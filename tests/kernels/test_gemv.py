"""The product of a few rows of float16 with a large matrix."""

from itertools import product

import numpy as np
import pytest

from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels.gemm import vector
from kernels.registry import OPS
from schemas.base import parse
from tests.kernels.cases import THOROUGH


@pytest.mark.parametrize(
    ("m", "along_k"), list(product(range(1, 5), (True, False))) if THOROUGH else [(1, False), (3, True)]
)
def test_it_gives_numpys_result(assert_gives, monkeypatch, m, along_k):
    monkeypatch.setattr(vector, "gains", lambda *_: True)
    random = np.random.default_rng(m)
    for n, k in [(13, 8), (7, 2200)] if along_k else [(8, 3), (72, 581)]:
        a, b, c = (random.integers(-8, 9, shape).astype("float16") / 8 for shape in ((m, k), (k, n), (n,)))
        body = {"a": a, "b": b.T.copy() if along_k else b, "c": c, "transpose_b": along_k}
        assert_gives("gemm", body, a.astype("float64") @ b + c, "float16")


@pytest.mark.parametrize("along_k", [True, False])
def test_a_gpu_decodes_in_one_launch_whose_accesses_are_proved(service, along_k):
    a, b = ({"dtype": "float16", "shape": shape} for shape in ([2, 1, 4096], [1000, 4096][:: 1 if along_k else -1]))
    plan, _ = OPS["gemm"].plan(parse(OPS["gemm"].request, {"a": a, "b": b, "transpose_b": along_k}), ROOMY_GPU.traits)
    assert [launch.kernel for launch in plan.launches] == ["gemv"]
    assert service.devices.static_analysis.prove(Prove(plan=plan, device=ROOMY_GPU.traits)).sites.checked == 0
