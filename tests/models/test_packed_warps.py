"""MatMulNBits for a few rows of float16, on tensor cores."""

import numpy as np
import pytest

from app.service.validation import ROOMY_GPU
from app.workers.messages import Prove
from kernels.quantised import packed
from schemas.tensor import spec_of
from tests.models.quantised import n_bits
from tests.models.single import cases

_HALF_FORMS = [{"zeros": "packed"}, {}, {"zeros": "float", "block": 64}]


@pytest.mark.parametrize("form", cases(_HALF_FORMS[:1], _HALF_FORMS), ids=str)
def test_four_bits_for_a_few_rows_on_tensor_cores(load, infer, service, monkeypatch, form):
    gpu = ROOMY_GPU.traits.model_copy(update={"tensor_cores": True})
    proto, inputs, _ = n_bits(np.random.default_rng(0), 3, 35, 1184, dtype="float16", **form)
    plan = load(proto).plan({name: spec_of(each) for name, each in inputs.items()}, {}, (), gpu).cached_plan.plan
    assert [each.kernel for each in plan.launches] == ["packed_warps"]
    assert service.devices.static_analysis.prove(Prove(plan=plan, device=gpu)).sites.checked == 0
    if not service.devices.pick(None).traits.tensor_cores:
        monkeypatch.setattr(packed, "warps", lambda _: 2)
    for sizes in [(1, 35, 32), (8, 67, 160), (3, 35, 1184)]:
        proto, inputs, expected = n_bits(np.random.default_rng(0), *sizes, dtype="float16", **form)
        outcome = infer(load(proto), inputs, checks="full", timeout_s=400)
        assert outcome.diagnostics.status == "clean", outcome.diagnostics
        np.testing.assert_allclose(outcome.outputs["y"], expected, rtol=0, atol=2e-3 * np.abs(expected).max())
