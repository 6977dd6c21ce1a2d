"""ONNX's own node tests. Each case passes, or its model is refused by name.

By default one case of each operator runs. THOROUGH=1 runs all, and ONNX_NODES=REGEX those whose names match.
"""

import copy
import os
import re
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from app.models.model import Model
from app.models.operators import OPERATORS
from app.service.validation import TYPICAL_GPU
from schemas.errors import Refusal
from tests.kernels.cases import THOROUGH

CHOSEN = os.environ.get("ONNX_NODES", "")
LEAST_PASSES = 500
SHARDS = 1 if CHOSEN else 48
# Those of which ONNX has no case that loads. Other files test them.
WITHOUT_A_CASE = {
    "Einsum",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    *(name for name in OPERATORS if name.startswith("com.microsoft.")),
}


@dataclass(frozen=True)
class Case:
    onnx: object
    # None if it is refused by name, or if loading it went wrong.
    model: Model | None
    error: Exception | None = None

    @property
    def name(self):
        return self.onnx.name

    @property
    def ops(self):
        return [node.op_type for node in self.onnx.model.graph.node]


def is_by_name(error):
    return isinstance(error, Refusal) and all(
        each.code == "unsupported_operator" and re.search(r"not supported: \w", each.message) for each in error.problems
    )


@pytest.fixture(scope="module")
def cases(load):
    """Importing the package is what makes them, so that waits until a test needs them."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        made = collect_testcases()

    def loaded(case):
        try:
            return Case(case, load(case.model))
        except Exception as error:
            return Case(case, None, None if is_by_name(error) else error)

    return [loaded(case) for case in sorted(made, key=lambda case: case.name) if re.search(CHOSEN, case.name)]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def inputs_of(case, given):
    return {port.name: as_array(each) for port, each in zip(case.onnx.model.graph.input, given, strict=True)}


def compare(case, outputs, wanted):
    for port, expected in zip(case.onnx.model.graph.output, map(as_array, wanted), strict=True):
        got = outputs[port.name]
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), port.name
        if case.name.startswith("test_bernoulli"):
            # ONNX's values are one draw of NumPy's. test_random.py tests the distribution.
            assert set(got.flat) <= {0, 1}
        elif got.dtype.kind == "f":
            np.testing.assert_allclose(
                got, expected, rtol=case.onnx.rtol, atol=case.onnx.atol, err_msg=f"{case.name} {port.name}"
            )
        else:
            np.testing.assert_array_equal(got, expected, err_msg=f"{case.name} {port.name}")


def run(case, infer):
    for given, wanted in case.onnx.data_sets:
        outcome = infer(case.model, inputs_of(case, given))
        assert outcome.diagnostics.status == "clean", outcome.diagnostics
        compare(case, outcome.outputs, wanted)


def test_what_folds_on_the_host_gives_the_expected_values_too(cases, load):
    """With constants in place of its inputs, a case of shape arithmetic needs no launch."""
    folded = set()
    for case in cases:
        if case.model and len(case.ops) == 1 and case.ops[0] in OPERATORS and OPERATORS[case.ops[0]].folds:
            (given, wanted), proto = case.onnx.data_sets[0], copy.deepcopy(case.onnx.model)
            proto.graph.initializer.extend(
                onnx.numpy_helper.from_array(each, name) for name, each in inputs_of(case, given).items()
            )
            planned = load(proto).plan({}, {}, (), TYPICAL_GPU.traits)
            if all(each.values for each in planned.outputs.values()):
                compare(
                    case,
                    {name: each.values.array().reshape(each.shape) for name, each in planned.outputs.items()},
                    wanted,
                )
                folded.add(case.ops[0])
    assert CHOSEN or folded >= {"Add", "Cast", "Concat", "Div", "Gather", "Range", "Slice", "Unsqueeze", "Where"}


def test_every_case_loads_or_is_refused_by_name(cases):
    assert {case.name: repr(case.error) for case in cases if case.error} == {}


if THOROUGH or CHOSEN:

    @pytest.mark.parametrize("shard", range(SHARDS))
    def test_every_case_that_loads_passes(cases, infer, record_property, shard):
        """Neighbours share kernels, so a shard is a run of them."""
        counts, failures = Counter(), []
        for case in cases[len(cases) * shard // SHARDS : len(cases) * (shard + 1) // SHARDS]:
            verdict = "refused" if case.model is None else "passed"
            try:
                if case.model:
                    run(case, infer)
            except Exception as error:
                verdict = "refused" if is_by_name(error) else "failed"
                failures += [f"{case.name}: {type(error).__name__}: {str(error)[:600]}"] * (verdict == "failed")
            counts["failed" if case.error else verdict] += 1
        record_property("onnx_nodes", {"least": 0 if CHOSEN else LEAST_PASSES, "shards": SHARDS, "counts": {**counts}})
        assert not failures, "\n".join(failures)

else:

    @pytest.mark.parametrize("op", sorted(OPERATORS.keys() - WITHOUT_A_CASE))
    def test_a_case_of_each_operator_passes(cases, infer, op):
        """Cases of one dtype share the most kernels."""

        def cost(case):
            ports = case.onnx.model.graph.input[:1]
            unusual = any(port.type.tensor_type.elem_type != onnx.TensorProto.FLOAT for port in ports)
            return len(case.ops), unusual, "empty" in case.name, len(case.name)

        run(min((case for case in cases if case.model and op in case.ops), key=cost), infer)
